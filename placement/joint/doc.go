// Package joint is berth's own placement. It chooses a pod's CPUs, memory and
// devices in one search, admits the pod whenever any assignment of its
// containers meets the policy, and gives it the fewest nodes.
//
// A decision has two steps. The search counts: it finds the cells that each item
// may draw on, and how much it draws from each. The pickers then turn those
// counts into CPUs, memory blocks and devices.
//
// # Terms
//
//   - cell: what counts as one node. It is a node with memory, its home, and the
//     nodes without memory that are paired with it. A width is a number of cells.
//   - supply: something countable that the pod needs, such as CPUs, one kind of
//     memory or one kind of device. Its index is a dim.
//   - bin: where a supply lies. Each cell has one. A pool is a further bin that
//     several cells reach, for devices on several nodes or on none; it is not
//     the shared pool.
//   - stock: counts by supply and bin, such as what is free, or what would be
//     free on the idle machine, where nothing is held.
//   - item: what the search places. It is a container, or the pod as a whole.
//   - phase: a time in the pod's life, one for each init container and a last
//     one for the apps. Items compete only in phases that they share.
//   - draw: to take counts from the bins that an item's cells reach.
//   - kept: what a container already holds when its pod is revised.
//   - forced: a cell that an item touches whatever is chosen.
//   - anchor: a forced cell that it would touch on the idle machine too, such as
//     that of a fixed device. For a fixed device on several nodes, an anchor
//     supply makes it touch one of them.
//   - cover: the search for the cells that together hold what one item needs.
//     Its relaxation may take fractions of cells, and so gives a lower bound.
//   - region: a largest set of cells within which an item may be as wide as it
//     likes: the machine, or some sockets.
//   - twins: cells that can trade places in any assignment; only one is tried.
//   - single: a one-thread core on a machine that also has larger ones. A ragged
//     core has lost some of its threads.
//   - leaf: a device with a known place in the PCIe tree. A bridge is a switch or
//     a root port above it.
//   - budget: the steps that a search has left. A grant is unproven if they ran
//     out before it was shown to be the narrowest.
//
// # A decision
//
// Place (joint.go) or Revise (revise.go) makes a problem (problem.go) on the
// machine's cells (layout.go). Each try counts the supplies (usable.go,
// supply.go) and lists the items (kept.go, item.go). assign.go then gives them
// cells: narrowest.go and cover.go for an item alone, closest.go and cost.go
// among equally narrow sets, and exact.go and search.go for items that compete,
// after outline.go where even one assignment is hard to find.
// pick.go has the counts turned into devices (devices.go, treepick.go), CPUs
// (cpushares.go, caches.go, cores.go) and memory. If there is no assignment,
// refuse.go finds the cause and message.go words it. Kubernetes' general fit
// (fit.go) comes last.
package joint
