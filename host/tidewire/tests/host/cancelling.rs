//! Cancels and deadlines, on host memory.

tidewire_test_support::cancelling_cases!(tidewire_test_support::workers::OnHost);
