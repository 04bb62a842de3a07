# Sweeps expired payloads once an hour. Set the image (any that has claim-check installed) and
# the store, and give the service account the policy in iam/sweeper.json.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: claimcheck-sweep
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3000
      template:
        spec:
          serviceAccountName: claimcheck-sweeper
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: sweep
              image: registry.example.com/your-application:1.0
              command: ["claimcheck", "sweep", "--json"]
              env:
                - name: CLAIMCHECK_STORE
                  value: s3://payloads/orders
              resources:
                requests:
                  cpu: 100m
                  memory: 128Mi
                limits:
                  memory: 256Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: ["ALL"]
