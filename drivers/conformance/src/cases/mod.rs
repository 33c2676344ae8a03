//! The list of cases, and the ways to run them.

mod abilities;
mod atomics;
mod failures;
mod lanes;
mod messages;
mod ordering;
mod queues;
mod runs;
mod transfers;

use std::io::{Write, stderr};

use crate::Rig;
use crate::harness::Harness;
use crate::skipped::{Outcome, Skipped};

/// Calls `$then!` with `$argument` and every case.
#[doc(hidden)]
#[macro_export]
macro_rules! with_cases {
    ($($then:ident)::+, $argument:tt) => {
        $($then)::+! {
            $argument
            abilities {
                abilities_meet_the_minimum_and_never_change
                work_beyond_the_abilities_is_refused
                work_whose_memory_cannot_be_read_is_refused
            }
            transfers {
                a_write_moves_its_bytes_and_no_others
                an_inline_write_moves_its_bytes_and_no_others
                a_read_moves_its_bytes_and_no_others
                an_inline_write_is_copied_during_the_call
                four_mebibytes_are_written_and_read_back
                work_of_zero_length_finishes_and_moves_nothing
                a_finished_write_no_longer_needs_its_source
                a_probe_makes_earlier_writes_visible
                work_that_finishes_at_once_is_done_and_raises_no_event
            }
            runs {
                a_run_of_writes_moves_its_bytes_and_no_others
                a_run_of_reads_moves_its_bytes_and_no_others
                a_run_stops_at_a_unit_that_is_refused
                no_work_finishes_at_once_behind_work_that_is_pending
            }
            atomics {
                fetch_add_returns_the_old_value_and_wraps
                compare_swap_replaces_only_the_expected_value
                each_atomic_of_a_chain_reports_its_own_value
                atomics_from_several_lanes_lose_no_update
            }
            ordering {
                a_write_lands_after_an_earlier_write
                a_flag_is_never_seen_before_its_data
                a_message_arrives_after_an_earlier_write
                a_read_sees_an_earlier_write
                an_atomic_sees_an_earlier_write
                a_read_sees_nothing_older_than_an_earlier_read_did
                a_fenced_write_waits_for_an_earlier_read
                a_fenced_write_sends_what_an_earlier_read_fetched
                a_fenced_message_waits_for_an_earlier_read
                fenced_work_keeps_its_order_around_atomics
            }
            queues {
                every_unit_of_a_chain_is_counted_once
                counts_stay_right_when_rings_and_counters_wrap
                a_ring_with_nothing_posted_does_nothing
                a_full_lane_refuses_work_and_loses_none
                a_full_lane_leaves_room_on_the_others
                arming_loses_no_event
                the_data_path_does_not_allocate
            }
            messages {
                messages_of_every_size_arrive_whole_and_in_order
                a_payload_goes_from_region_to_region
                a_discarded_message_is_gone
                a_message_that_memory_refuses_is_gone
                unread_messages_do_not_hold_up_a_write
                messages_cross_in_both_directions
            }
            failures {
                a_wrong_remote_key_breaks_the_lane
                a_deregistered_key_breaks_the_lane
                a_range_out_of_bounds_breaks_the_lane
                a_write_without_the_right_breaks_the_lane
                a_read_without_the_right_breaks_the_lane
                an_atomic_without_the_right_breaks_the_lane
                a_misaligned_atomic_breaks_the_lane
                a_bad_local_key_or_range_breaks_the_lane
                an_atomic_before_a_failure_keeps_its_value
                a_closed_peer_breaks_the_lane_which_then_stays_silent
            }
            lanes {
                lanes_carry_work_both_ways_side_by_side
                closing_a_busy_lane_spares_the_others
                a_reopened_lane_raises_no_stale_event
                a_closed_lane_touches_no_memory
                a_garbage_address_does_no_harm
                calls_on_a_lane_that_is_not_open_do_nothing
            }
        }
    };
}

macro_rules! define_cases {
    (() $($module:ident { $($case:ident)* })*) => {
        /// The name of every case.
        pub const CASES: &[&str] = &[$($(stringify!($case)),*),*];

        fn find(name: &str) -> fn(&mut Harness) -> Outcome {
            match name {
                $($(stringify!($case) => $module::$case,)*)*
                _ => panic!("there is no case named {name}: see CASES"),
            }
        }
    };
}

with_cases!(define_cases, ());

/// Runs one of the [`CASES`], or says why it does not apply.
///
/// # Panics
///
/// If the case fails.
pub fn run(case: &str, mut rig: impl Rig) -> Result<(), Skipped> {
    find(case)(&mut Harness::new(&mut rig))
}

/// Like [`run`], but prints `SKIPPED` and the reason, where the test harness does not hide it.
pub fn test(case: &str, rig: impl Rig) {
    if let Err(reason) = run(case, rig) {
        let _ = writeln!(stderr().lock(), "SKIPPED {case}: {reason}");
    }
}

/// Defines a module with one test for each case: `suite!(#[attributes] name, rig)`.
///
/// The attributes, such as `#[ignore = "needs a device"]`, go on every test. Each test evaluates
/// the expression `rig` anew, and it may use any name of the surrounding module.
#[macro_export]
macro_rules! suite {
    ($(#[$attribute:meta])* $name:ident, $rig:expr $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            $crate::with_cases!($crate::define_tests, ([$(#[$attribute])*] $rig));
        }
    };
}

/// The body of [`suite!`].
#[doc(hidden)]
#[macro_export]
macro_rules! define_tests {
    (([$(#[$attribute:meta])*] $rig:expr) $case:ident;) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            $crate::test(stringify!($case), $rig);
        }
    };
    ($argument:tt $($module:ident { $($case:ident)* })*) => {
        $($($crate::define_tests!($argument $case;);)*)*
    };
}
