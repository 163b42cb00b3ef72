# The InfiniBand cards, under the name that the cluster's plugin gives them.
- {resource: rdma/ib, vendor: mellanox, class: "0207"}
- auto
