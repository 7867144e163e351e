rowcall_test(base rowcall_core)
rowcall_test(flags rowcall_flags)
rowcall_test(kernels rowcall_core hwy::hwy)
rowcall_test(repository rowcall_core)
