//! The driver on a device that can be paused and inspected.

tidewire_test_support::model_cases!(tidewire_verbs::Verbs);
tidewire_test_support::shared_cases!(tidewire_verbs::Verbs);
