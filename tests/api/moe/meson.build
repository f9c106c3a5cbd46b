routings = 'few_random_shapes all_to_one_expert pes_without_tokens in_a_graph two_micro_batches on_split_teams'
results = {'source': 'moe/moe_results.cu'}
diagnosed = {'ONEHOP_CHECKSUMS': 'on', 'ONEHOP_STRAGGLERS': 'on'}

api_programs += [
  results + {'processes': ['1 random_shapes', '2 random_shapes every_bit', '3 random_shapes', '4 ' + routings,
                           '8 few_random_shapes', '16 few_random_shapes'],
             'threads': ['3 ' + routings], 'gpu_threads': [2, 8], 'gpu_processes': ['2 few_random_shapes'],
             'network': ['4 ' + routings], 'network_checked': ['4 few_random_shapes'],
             'gpu_network': ['3 ' + routings], 'checked': ['3 few_random_shapes']},
  results + {'processes': ['64 most_pes'], 'is_large': true},
  results + {'name': 'moe_results-on-2-nodes', 'modes': ['ibgda-gpu'],
             'network': ['2 random_shapes every_bit', '3 random_shapes', '8 few_random_shapes', '16 few_random_shapes']},
  results + {'name': 'moe_results-on-3-nodes', 'nodes': 3, 'modes': ['ibgda-gpu'], 'network': ['7 few_random_shapes']},
  {'source': 'moe/moe_protocol.cu', 'processes': [3], 'gpu_threads': [3], 'network': [4], 'modes': ['ibgda-gpu'],
   'checked': ['2 table_lands_in_parts same_slots_every_round dependent_launches_only']},
  {'source': 'moe/moe_mistakes.cu', 'processes': [3], 'gpu_threads': [3], 'network': [4], 'modes': ['ibgda-gpu']},
  {'source': 'moe/moe_in_kernel.cu', 'processes': [3], 'gpu_threads': [4], 'checked': ['2 layers_in_one_kernel'],
   'network': [4], 'modes': ['ibgda-gpu'], 'network_checked': ['4 layers_in_one_kernel']},
  {'source': 'moe/moe_streams.cu', 'env': {'GPUSIM_SMS': '2'}, 'processes': [2], 'network': [2], 'modes': ['ibgda-gpu'],
   'gpu_processes': [2]},
  {'source': 'moe/green_contexts.cu', 'env': {'GPUSIM_SMS': '16'}, 'processes': [2], 'gpu_processes': [2]},
  {'source': 'moe/moe_checksums.cu', 'processes': [2], 'network': [4], 'modes': ['ibgda-gpu']},
  results + {'name': 'moe_results-diagnosed', 'env': diagnosed, 'processes': ['3 few_random_shapes'],
             'network': ['4 few_random_shapes'], 'modes': ['ibgda-gpu']},
  {'source': 'moe/moe_in_kernel.cu', 'name': 'moe_in_kernel-diagnosed', 'env': diagnosed, 'network': ['4 beside_stream_calls'],
   'modes': ['ibgda-gpu']},
]
# The host code of this one is that of the others.
if get_option('b_sanitize') == 'none'
  api_programs += results + {'processes': ['8 decode_shape'], 'is_large': true}
endif
