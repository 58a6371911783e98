package controlplane

// LeaseName is that of the Lease that the agents compete for, and that a restore takes to pause them.
const LeaseName = "weft-leader"
