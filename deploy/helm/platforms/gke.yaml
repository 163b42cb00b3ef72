# GKE Standard. Not run. Its paths are the usual ones.
priorityClassQuota: true
