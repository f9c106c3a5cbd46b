bootstrap_sources = files(
  'consensus.c', 'control.c', 'host_group.c', 'mesh.c',
  'launch/job.c', 'launch/launcher.c', 'launch/pmix.c', 'launch/rendezvous.c', 'launch/star.c',
  'socket/connection.c', 'socket/interface.c', 'socket/listener.c', 'socket/socket.c',
)
