apiVersion: apps/v1
kind: Deployment
metadata:
  name: any # the kind and the name are those of each target
spec:
  template:
    metadata:
      labels: {postern/sidecar: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: false
      hostNetwork: false
      hostPID: false
      hostIPC: false
      securityContext:
        runAsNonRoot: true
        # For further containers. Many images' own user is 10001, which the fence lets through.
        runAsUser: 10003
        runAsGroup: 10003
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        # NetworkPolicy cannot tell a pod's containers apart, so this does, by user.
        - name: fence
          image: localhost/postern
          args: [fence, --exempt, "10001", --copy-enter, /postern]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: postern-session, mountPath: /postern}

        - name: gateway
          image: localhost/postern
          # A sidecar: it is ready before the agent starts, and is stopped after the agent ends.
          restartPolicy: Always
          args:
            - serve
            - --session=coder
            - --session-dir=/postern
            - --listen=127.0.0.1:0
            - --probes=0.0.0.0:8792
            - --watch
          env:
            # An emptyDir itself belongs to root, and is open to all.
            - {name: POSTERN_STATE, value: /var/lib/postern/state}
          ports:
            - {name: postern-probes, containerPort: 8792}
          startupProbe:
            httpGet: {path: /readyz, port: 8792}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 8792}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 8792}
            timeoutSeconds: 3
            # Longer than Postern takes to replace a hung process of its own.
            failureThreshold: 6
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            # Whole directories: Kubernetes never updates a file that is mounted by subPath.
            - {name: postern-policy, mountPath: /etc/postern, readOnly: true}
            - {name: postern-secrets, mountPath: /secrets, readOnly: true}
            - {name: postern-state, mountPath: /var/lib/postern}
            - {name: postern-session, mountPath: /postern}

      containers:
        - name: agent
          command: [/postern/postern-enter, --dir=/postern, --fenced, --]
          env:
            - {name: HOME, value: /tmp}
          securityContext:
            runAsUser: 10003
            runAsGroup: 10003
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: []}
          volumeMounts:
            - {name: postern-session, mountPath: /postern, readOnly: true}
            - {name: agent-tmp, mountPath: /tmp}

      volumes:
        - name: postern-policy
          configMap: {name: postern-policy}
        - name: postern-secrets
          secret: {secretName: postern-secrets}
        # The session and its CA, which so outlive a restart of the gateway, and the audit files.
        - name: postern-state
          emptyDir: {sizeLimit: 1Gi}
        - name: postern-session
          emptyDir: {sizeLimit: 64Mi}
        - name: agent-tmp
          emptyDir: {sizeLimit: 1Gi}
