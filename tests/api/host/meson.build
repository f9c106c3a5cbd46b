api_programs += [
  {'source': 'host/memory.c', 'processes': [3], 'threads': [4], 'gpu_threads': [4],
   'gpu_processes': ['3 zeroed_also_on_reuse peer_pointers']},
  {'source': 'host/attach.c', 'processes': [3], 'threads': ['2 --own-gpus'], 'network': [4], 'modes': ['ibgda-gpu', 'proxy'],
   'gpu_processes': [2]},
  {'source': 'host/attach.c', 'name': 'attach-fabric', 'processes': [4], 'nodes': 2, 'env': {'GPUSIM_FABRIC': 'supported'}},
  {'source': 'host/attach_failed.cu', 'processes': [3], 'threads': ['2 --own-gpus device_calls enqueued'],
   'network': ['4 device_calls enqueued'], 'modes': ['ibgda-gpu'], 'gpu_processes': [2],
   'checked': ['2 long_puts_before device_calls']},
  {'source': 'host/streams.c', 'network': [4], 'processes': [3], 'threads': [2, '3 --own-gpus'], 'gpu_threads': [3],
   'checked': [3]},
  {'source': 'host/eager.c', 'processes': [2], 'gpu_processes': ['2 no_context_is_current']},
  {'source': 'host/stream_barrier.cu', 'processes': [3], 'checked': [3], 'gpu_threads': [3],
   'gpu_processes': [3], 'network': [4], 'network_checked': ['4 eager'], 'modes': ['ibgda-gpu']},
  {'source': 'host/stream_barrier.cu', 'processes': ['34 captured'], 'is_large': true},
  {'source': 'host/element_calls.c', 'processes': [3], 'network': [2], 'modes': ['ibgda-gpu'], 'gpu_threads': [3]},
  {'source': 'host/teams.c', 'processes': [5], 'threads': [4], 'gpu_threads': [5]},
  {'source': 'host/team_options.c', 'processes': [2]},
  {'source': 'host/team_churn.c', 'processes': ['4 rounds_1000'], 'threads': ['3 rounds_1000'], 'gpu_threads': [4]},
  {'source': 'host/team_churn.c', 'processes': ['4 rounds_10000'], 'is_large': true},
  {'source': 'host/short_sums.c', 'processes': [8], 'is_large': true, 'threads': [2], 'gpu_threads': [8]},
  {'source': 'host/worlds.c', 'processes': [4], 'threads': [4], 'gpu_threads': [4]},
  {'source': 'host/resident.cu', 'processes': [2], 'threads': [3], 'gpu_threads': [2],
   'checked': [2]},
]

# As plain nvcc links it. The simulator cannot stand in for a static runtime.
cudart_static = cc.find_library('cudart_static', dirs: cuda_lib_dir, static: true, required: false)
if cudart_static.found()
  api_programs += {'source': 'host/resident.cu', 'program': 'resident_static', 'gpu_threads': [2],
                   'dependencies': [cudart_static, cc.find_library('rt', required: false)]}
endif
