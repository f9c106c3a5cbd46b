api_programs += [
  {'source': 'network/crowd.cu', 'network': ['2 requests_200000'], 'network_checked': ['2 few_requests'],
   'gpu_network': ['2 requests_200000']},
  {'source': 'network/crowd.cu', 'name': 'crowd-wraps', 'network': ['2 wraps'], 'modes': ['ibgda']},
  {'source': 'network/requests.cu', 'network': [2], 'network_checked': ['2 registered_buffers more_than_the_staging_holds']},
  {'source': 'network/handovers.cu', 'network_checked': [2]},
  {'source': 'network/neighbours.cu', 'network': [2], 'network_checked': ['2 int32 float on_stream'],
   'gpu_network': ['2 int32']},
  {'source': 'network/neighbours.cu', 'name': 'neighbours-repeated', 'network': ['2 uint32'], 'modes': ['proxy'],
   'env': {'GPUSIM_NIC_REPEAT_MS': '1', 'GPUSIM_NIC_ATOMICS': 'big-endian', 'GPUSIM_NIC': 'other'}},
  {'source': 'network/late_puts.cu', 'network': [4]},
  {'source': 'network/nic_errors.cu', 'network': [4]},
  {'source': 'network/compiled_away.cu', 'network': [4], 'modes': ['ibgda']},
]
