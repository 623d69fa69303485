# The container of each pod of a training job. The image holds /usr/local/bin/fabwrap, and all pods mount
# one volume. The pod that starts first prints the verdict.
containers:
  - name: train
    image: IMAGE
    command: [fabwrap, --log-root, /logs, --, torchrun, --nnodes=4, --nproc-per-node=8, train.py]
    env:
      - name: FABWRAP_JOB_KEY
        valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" } }
    volumeMounts:
      - { name: logs, mountPath: /logs }
