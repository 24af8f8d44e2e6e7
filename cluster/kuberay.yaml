# A run on Kubernetes, with KubeRay 1.5.1 or later. Set the images (see Dockerfile) and the entrypoint, then:
#
#   kubectl apply -f cluster/kuberay.yaml
#
# The entrypoint must name a run_dir under /runs. That volume outlives the cluster, so a retry resumes the run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dfo-dist-runs
spec:
  accessModes: [ReadWriteOnce]  # only the driver, on the head, writes
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dfo-dist
spec:
  entrypoint: python calibrate.py  # with run_dir="/runs/calibration"
  backoffLimit: 5  # a lost head gets a new cluster
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
    headGroupSpec:
      serviceType: ClusterIP  # not reachable from outside Kubernetes
      rayStartParams:
        num-cpus: "0"  # the head's CPUs are the driver's, and the trainer's until a GPU comes
      template:
        spec:
          restartPolicy: Never
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: &image REGISTRY/dfo-dist:latest
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: dfo-dist-runs
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: REGISTRY/dfo-dist-worker:latest
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
      - groupName: gpu  # started only for fits that are slow on the head
        replicas: 0
        minReplicas: 0
        maxReplicas: 1
        rayStartParams:
          num-cpus: "0"  # no evaluations here
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: trainer
                image: *image
                resources:
                  requests: {cpu: "2", memory: 12Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "2", memory: 12Gi, nvidia.com/gpu: "1"}
