// Package chart tests what Helm makes of deploy/chart, and reads its alerts and dashboard. The lab installs it for real.
package chart
