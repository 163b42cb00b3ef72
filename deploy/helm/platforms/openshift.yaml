# OpenShift. Not run.
runtime: crio
rbac: {openShift: true}
