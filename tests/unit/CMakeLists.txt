rowcall_test(base rowcall_core)
