api_programs += [
  {'source': 'network/crowd.cu', 'network': ['2 requests_200000'], 'network_checked': ['2 few_requests'],
   'gpu_network': ['2 requests_200000']},
  {'source': 'network/crowd.cu', 'name': 'crowd-wraps', 'network': ['2 wraps'], 'modes': ['ibgda-gpu']},
  {'source': 'network/requests.cu', 'network': [2], 'network_checked': ['2 registered_buffers more_than_the_staging_holds']},
  {'source': 'network/requests.cu', 'name': 'requests-repeated', 'network': [2], 'modes': ['ibgda-gpu'],
   'env': {'GPUSIM_NIC_REPEAT_MS': '1', 'GPUSIM_NIC_LINK': 'roce'}},
  {'source': 'network/flushes.cu', 'network': [2, 4], 'modes': ['ibgda-gpu', 'proxy']},
  {'source': 'network/flushes.cu', 'name': 'flushes-unordered', 'network': [2], 'modes': ['ibgda-gpu', 'proxy'],
   'env': {'GPUSIM_NIC_WRITE_ORDERING': '0'}},
  {'source': 'network/handovers.cu', 'network_checked': [2]},
  {'source': 'network/neighbours.cu', 'network': [2], 'network_checked': ['2 int32 float on_stream'],
   'gpu_network': ['2 int32']},
  {'source': 'network/neighbours.cu', 'name': 'neighbours-repeated', 'network': ['2 uint32'], 'modes': ['proxy'],
   'env': {'GPUSIM_NIC_REPEAT_MS': '1', 'GPUSIM_NIC': 'other'}},
  {'source': 'network/late_puts.cu', 'network': [4]},
  {'source': 'network/nic_errors.cu', 'network': [4]},
  {'source': 'network/compiled_away.cu', 'network': [4], 'modes': ['ibgda-gpu']},
]

# On separate rails. The programs of other folders check the collectives, the barrier and MoE there.
on_rails = {'modes': ['ibgda-gpu'], 'env': {'GPUSIM_NIC_RAILS': 'separate', 'ONEHOP_RAILS': 'separate'}}
diagnosed_on_rails = on_rails + {'env': on_rails['env'] + diagnosed}
api_programs += [
  on_rails + {'source': 'network/rails.cu', 'network': [4], 'network_checked': ['4 unequal_team_has_a_barrier']},
  on_rails + {'source': 'device/barriers.cu', 'name': 'barriers-on-rails', 'network_checked': ['4 another_shape_on_each_pe']},
  on_rails + {'source': 'collectives/family.cu', 'name': 'family-on-rails', 'network': ['4 counterexamples random_mix']},
  on_rails + {'source': 'collectives/algorithms.cu', 'name': 'algorithms-on-unequal-rails', 'network_checked': ['3 rails']},
  on_rails + {'source': 'collectives/in_kernel.cu', 'name': 'in_kernel-on-rails', 'nodes': 3, 'network': ['6 groups']},
  on_rails + {'source': 'collectives/in_kernel.cu', 'name': 'in_kernel-on-unequal-rails', 'network': ['3 persistent_loop']},
  on_rails + {'source': 'collectives/uneven.cu', 'name': 'uneven-on-rails', 'network_checked': ['4 replayed']},
  on_rails + {'source': 'collectives/disagreement.cu', 'name': 'disagreement-on-rails',
              'network': ['4 count skips_sum all_refused_with_checksums', '5 count root skips_sum skips_to_barrier']},
  on_rails + {'source': 'moe/moe_results.cu', 'name': 'moe_results-on-rails', 'network_checked': ['4 few_random_shapes']},
  diagnosed_on_rails + {'source': 'moe/moe_results.cu', 'name': 'moe_results-diagnosed-on-rails', 'nodes': 3,
                        'network': ['6 few_random_shapes']},
  diagnosed_on_rails + {'source': 'collectives/family.cu', 'name': 'family-diagnosed-on-rails', 'network': ['4 random_mix']},
]
