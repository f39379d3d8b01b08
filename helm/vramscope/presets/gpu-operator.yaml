# For clusters whose driver comes from NVIDIA's GPU Operator, which makes this runtime class and
# labels the nodes that have a GPU. With amd.enabled, the release serves AMD nodes as well.
runtimeClassName: nvidia
gpuOperator:
  enabled: true
