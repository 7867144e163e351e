# Makes Kubernetes wait, where an upgrade, a rollback or a restart would stop the only ready replica
# of a shard. It covers every Rowcall release in the cluster, and needs Kubernetes 1.30:
#
#   kubectl apply -f deploy/helm/keep-last-replica.yaml
#
# It is not in the chart because it takes a cluster's administrator, and must outlast a rollback.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rowcall-keep-last-replica
spec:
  # A shard's disruption budget counts its ready pods, without those that are stopping.
  paramKind: {apiVersion: policy/v1, kind: PodDisruptionBudget}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: rowcall
        app.kubernetes.io/component: shard
  matchConditions:
    # It has the second name where controllers have no service accounts of their own.
    - name: by-the-statefulset-controller
      expression: >-
        request.userInfo.username in [
          'system:serviceaccount:kube-system:statefulset-controller',
          'system:kube-controller-manager']
    - name: the-budget-of-this-shard
      expression: oldObject.metadata.?generateName.orValue('') == params.metadata.name + '-'
    - name: the-pod-is-serving
      expression: >-
        !has(oldObject.metadata.deletionTimestamp) &&
        oldObject.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  validations:
    # A shard that is scaled to no replica, or to this one alone, has no other to wait for.
    - expression: >-
        params.status.currentHealthy > 1 ||
        params.status.expectedPods == 0 ||
        params.status.expectedPods == 1 && oldObject.metadata.name.endsWith('-0')
      message: >-
        this is its shard's only ready replica, so it stays until another is ready;
        if another never will be, delete that one, and it starts again with the newest settings
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rowcall-keep-last-replica
spec:
  policyName: rowcall-keep-last-replica
  validationActions: [Deny]
  # Each of the budgets in the pod's namespace.
  paramRef:
    selector:
      matchLabels:
        app.kubernetes.io/name: rowcall
    parameterNotFoundAction: Allow
