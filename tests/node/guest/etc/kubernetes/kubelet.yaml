apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
authentication:
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
