//! Cancels and deadlines, on device memory.

tidewire_test_support::cancelling_cases!(tidewire_test_support::device_memory::OnDevice);
