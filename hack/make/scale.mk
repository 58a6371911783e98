# BENCH=scale and BENCH=soak run in namespaces of their own, except for a pod's start, which is timed in the lab.
BENCH_PACKAGES += ./test/bench/scale ./test/e2e
