epochs_dep = declare_dependency(link_with: static_library('epochs', 'epochs.c', dependencies: harness_dep))
forced = 'one_shot two_shot streamed'
in_one_domain = forced + ' long_one_shot tagged_one_shot tagged_two_shot grids_keep_to_the_limit'
forced_on_nodes = 'one_shot two_shot split_rails'

api_programs += [
  {'source': 'collectives/allreduce.cu',
   'processes': [1, 2, 3, 5, 8, '11 counts graph_first', '16 counts pieces back_to_back'],
   'threads': ['4 counts back_to_back graph_first', '3 --own-gpus counts graph_first'],
   'gpu_threads': [1, 2, 3, 5, 8, 16],
   'gpu_processes': ['2 counts patterns'],
   'checked': [3, '8 back_to_back back_to_back_released_early']},
  {'source': 'collectives/absence.cu',
   'processes': [4], 'threads': ['3 from_allreduce abort_releases_kernels new_world_afterwards'],
   'gpu_threads': [4], 'gpu_processes': ['2 from_allreduce abort_releases_kernels new_world_afterwards'],
   'checked': ['3 abort_releases_kernels replay_after_abort new_world_afterwards']},
  {'source': 'collectives/successors.cu', 'processes': [2], 'threads': [3], 'gpu_threads': [2],
   'checked': [2]},
  {'source': 'collectives/family.cu', 'dependencies': epochs_dep,
   'processes': [3, 8, '1 ' + forced, '2 ' + forced, '4 ' + forced, '5 ' + forced, '6 ' + forced, '7 ' + forced,
                 '16 ' + forced, '20 two_shot'],
   'threads': ['3 every_bit random_mix'], 'gpu_threads': [2, 8, '16 ' + forced],
   'checked': ['3 counterexamples counterexamples_by_shards random_mix tags_come_round'],
   'network': [4], 'modes': ['ibgda-gpu'], 'network_checked': ['4 counterexamples_on_rails random_mix'],
   'gpu_network': ['3 split_rails random_mix']},
  {'source': 'collectives/family.cu', 'name': 'family-on-3-nodes', 'nodes': 3, 'modes': ['proxy'],
   'network': ['7 ' + forced_on_nodes + ' types_by_shards every_bit']},
  {'source': 'collectives/family.cu', 'name': 'family-slow-nic', 'modes': ['ibgda-gpu'], 'env': {'GPUSIM_NIC_DELAY_MS': '3@1'},
   'network': ['2 random_mix']},
  {'source': 'collectives/algorithms.cu', 'dependencies': epochs_dep,
   'processes': ['3 ' + in_one_domain, '2 one_shot two_shot', '8 one_shot two_shot', '9 two_shot'],
   'gpu_threads': ['3 ' + in_one_domain, '8 ' + in_one_domain, '11 one_shot two_shot'], 'checked': ['3 two_shot'],
   'network': ['4 rails narrow_on_rails grids_keep_to_the_limit'], 'network_checked': ['3 rails'],
   'modes': ['ibgda-gpu'], 'gpu_network': ['3 rails split_rails']},
  {'source': 'collectives/algorithms.cu', 'name': 'algorithms-on-3-nodes', 'nodes': 3, 'modes': ['ibgda-gpu'],
   'env': {'GPUSIM_NIC_REPEAT_MS': '2'}, 'network': ['7 split_rails rails narrow_on_split_rails']},
  {'source': 'collectives/algorithms.cu', 'name': 'algorithms-further', 'is_large': true,
   'processes': ['1 ' + in_one_domain, '6 ' + in_one_domain, '13 one_shot streamed', '33 two_shot']},
  {'source': 'collectives/algorithms.cu', 'name': 'algorithms-with-multicast', 'is_large': true,
   'processes': ['5 one_shot two_shot streamed'], 'env': {'GPUSIM_MULTICAST': '1', 'ONEHOP_MULTICAST': 'stores'}},
  {'source': 'collectives/shuffled_team.cu', 'processes': [5], 'threads': [11], 'gpu_threads': [5, 11]},
  {'source': 'collectives/disagreement.cu', 'checked': ['3 all_refused'],
   'processes': [5], 'gpu_threads': [3], 'network': [4], 'modes': ['ibgda-gpu'], 'network_checked': ['4 all_refused']},
  {'source': 'collectives/order.cu', 'processes': [3], 'threads': ['2 random_mix_on_three'], 'gpu_threads': [2, 3],
   'checked': ['2 random_mix_on_two'], 'network': ['4 random_mix_on_two random_mix_on_three barriers'], 'modes': ['ibgda-gpu']},
  {'source': 'collectives/many_teams.cu', 'env': {'GPUSIM_SMS': '2'}, 'processes': [2], 'network': ['2 eager'],
   'modes': ['ibgda-gpu'], 'gpu_processes': ['2 eager in_one_graph a_graph_each two_in_any_order two_after_graphs']},
  {'source': 'collectives/in_kernel.cu', 'dependencies': epochs_dep, 'processes': ['1 groups', 5], 'gpu_threads': [4],
   'checked': ['3 groups loop_across_the_wrap'], 'network': [5], 'modes': ['ibgda-gpu'], 'network_checked': ['3 groups_on_split_rails']},
  {'source': 'collectives/ll_grids.cu', 'processes': [4], 'checked': ['3 two_shot'], 'gpu_threads': ['3 one_shot two_shot'],
   'network': ['4 two_shot'], 'modes': ['ibgda-gpu']},
  {'source': 'collectives/norm.cu', 'processes': [3, '2 one_shot one_shot_on_few_sms', '9 two_shot'],
   'gpu_threads': [2, 8], 'checked': ['3 one_shot two_shot many_steps with_checksums late_residual'],
   'network': ['4 two_shot two_shot_on_few_sms many_steps late_residual absent_pe'], 'modes': ['ibgda-gpu']},
  {'source': 'collectives/norm.cu', 'name': 'norm-on-split-rails', 'nodes': 3, 'modes': ['ibgda-gpu'],
   'env': {'ONEHOP_ALLREDUCE': 'split-rails'}, 'network_checked': ['4 many_steps']},
  # Four PEs on one SM get one block of two warps each.
  {'source': 'collectives/norm.cu', 'name': 'norm-on-two-warps', 'env': {'GPUSIM_SMS': '1', 'GPUSIM_GPUS': '1'},
   'threads': ['4 one_shot two_shot streamed with_checksums']},
  {'source': 'collectives/norm.cu', 'name': 'norm-large', 'is_large': true, 'processes': [5, 8, 9]},
  {'source': 'collectives/checksums.cu', 'processes': [3], 'checked': ['3 no_false_alarm'], 'modes': ['ibgda-gpu'],
   'network': ['4 no_false_alarm_by_shards no_false_alarm_on_split_rails flips flips_by_shards flips_on_split_rails'],
   'gpu_threads': ['3 no_false_alarm no_false_alarm_by_shards']},
]

api_programs += [
  {'source': 'collectives/bulk.cu', 'gpu_threads': [2, 8],
   'processes': ['1 every_kind', '2 every_kind one_shot', 3, '8 every_kind unequal_grids', '26 large_team'],
   'checked': ['3 mixed_with_lamport unequal_grids', '2 absent_pe']},
  {'source': 'collectives/bulk.cu', 'name': 'bulk-on-a-tiny-gpu', 'env': {'GPUSIM_SMS': '1'},
   'threads': ['4 unequal_grids']},
]

# A kernel that was decoded at a late first launch would look like a leak.
soak_env = {'GPUSIM_SLOW': 'jitter_us=300', 'GPUSIM_DECODE_AT_LOAD': '1'}
api_programs += {'source': 'collectives/soak.c', 'env': soak_env, 'processes': [4], 'network': [4], 'modes': ['ibgda-gpu'],
                 'gpu_threads': [4]}

api_programs += {'source': 'collectives/assumptions.cu', 'env': {'GPUSIM_MULTICAST': '1'}, 'processes': [3],
                 'is_large': true,
                 'gpu_processes': ['2 resets_between_dependent_launches', '2 death_with_multicast']}

fp8_wire = {'source': 'collectives/fp8_wire.cu', 'env': {'GPUSIM_MULTICAST': '1'}}
api_programs += [
  fp8_wire + {'processes': [3, '8 typical_error counts by_multicast'], 'checked': ['3 counts in_steps'],
              'gpu_threads': ['4 error_bound typical_error counts unequal_grids in_steps']},
  fp8_wire + {'name': 'fp8_wire-other-teams', 'is_large': true,
              'processes': ['1 counts', 2, '6 counts in_steps', '8 error_bound', '17 error_bound counts in_steps']},
]

multicast = {'source': 'collectives/multicast.cu', 'env': {'GPUSIM_MULTICAST': '1'}}
through_switch = 'one_shot two_shot streamed in_switch replayed'
api_programs += [
  multicast + {'processes': ['2 ' + through_switch, '8 ' + through_switch, '3 absent_pe other_count ends_cleanly',
                             '5 chosen_by_size split_teams'],
               'threads': ['3 --own-gpus in_switch split_teams', '2 falls_back'],
               'checked': ['3 one_shot streamed in_switch replayed'],
               'gpu_processes': ['2 in_switch replayed']},
  multicast + {'name': 'multicast-on-fabric', 'nodes': 2, 'processes': ['4 in_switch'],
               'env': {'GPUSIM_MULTICAST': '1', 'GPUSIM_FABRIC': 'supported'}},
  multicast + {'name': 'multicast-absent', 'env': {}, 'processes': ['3 falls_back_cleanly']},
  {'source': 'collectives/norm.cu', 'name': 'norm-with-multicast', 'processes': ['3 one_shot two_shot streamed'],
   'env': {'GPUSIM_MULTICAST': '1', 'ONEHOP_MULTICAST': 'stores'}},
]
foreach refusal : ['cuMulticastGetGranularity:1', 'cuMulticastCreate:0', 'cuMemExportToShareableHandle:0',
                   'cuMemImportFromShareableHandle:2', 'cuMulticastAddDevice:1', 'cuMulticastBindAddr:1', 'cuMemMap:0',
                   'cuMemSetAccess:2']
  api_programs += multicast + {'name': 'multicast-without-' + refusal.split(':')[0], 'processes': ['3 falls_back_cleanly'],
                               'env': {'GPUSIM_MULTICAST': '1', 'GPUSIM_MULTICAST_REFUSE': refusal}}
endforeach

api_programs += {'source': 'collectives/sendrecv.cu', 'processes': [4, '8 documented_limit', '1 rings graphs'],
                 'threads': ['3 rings graphs'], 'gpu_threads': ['3 sizes_by_default rings every_bit graphs'],
                 'checked': ['3 rings every_bit shared_pools many_ahead'], 'network': [4],
                 'network_checked': ['4 every_bit shared_pools many_ahead']}
uneven = {'source': 'collectives/uneven.cu', 'dependencies': declare_dependency(link_args: '-lstdc++')}
uneven_data = 'listed_sizes listed_long routed_sizes routed_long exact_capacities replayed'
api_programs += [
  uneven + {'processes': [4, '1 listed_sizes routed_sizes routed_long', '11 replayed routed_long'],
            'gpu_threads': ['8 listed_lopsided ' + uneven_data],
            'checked': ['3 replayed listed_long routed_long split_team too_many_received'],
            'network': ['4 listed_types other_sizes_to_gather negative_count too_many_received absent_pe ' +
                        uneven_data],
            'modes': ['ibgda-gpu'], 'network_checked': ['4 replayed']},
  uneven + {'name': 'uneven-large', 'is_large': true,
            'processes': ['8 listed_lopsided ' + uneven_data, '73 large_team']},
  uneven + {'name': 'uneven-with-multicast', 'processes': ['4 replayed listed_long'],
            'env': {'GPUSIM_MULTICAST': '1', 'ONEHOP_MULTICAST': 'stores'}},
]
