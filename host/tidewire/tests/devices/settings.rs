//! Settings as text, and their way to the device.

use crate::link::Link;
use crate::model::{self, on_model};
use std::ops::RangeInclusive;
use std::time::Duration;
use tidewire::{Builder, Driver, Setting, Worker};

#[test]
fn values_are_read_as_people_type_them() {
    let base = Worker::builder();
    let cases: [(&str, &[&str], Builder); 10] = [
        ("gid_index", &["0", " 0\r\n", "00", "\"0\""], base.clone().gid_index(0)),
        ("GID-Index", &["", " ", "auto", "AUTO", "-1"], base.clone().gid_index(None)),
        (
            "slice_size",
            &["4M", "4MiB", " 4 mb ", "4096k", "4194304"],
            base.clone().slice_bytes_max(4 << 20),
        ),
        ("bounce_buffer_size", &["32 kb", "32KiB"], base.clone().bounce_buffer_bytes(32 << 10)),
        (
            "lane_ports",
            &["70-75", " 70 - 75\r\n", "'70:75'", "70–75"],
            base.clone().lane_ports(70..=75),
        ),
        ("lane_ports", &["65535", "65535-65535"], base.clone().lane_ports(65535..=65535)),
        ("mtu", &["1024", "1K", "1024 B"], base.clone().mtu_bytes_max(1024)),
        ("partition_key", &["0x8001", "0X8001", "32769"], base.clone().partition_key(0x8001)),
        ("traffic_class", &["106", "0x6A"], base.clone().traffic_class(106)),
        (
            "timeout",
            &["1500ms", "1.5 S", "0.025min"],
            base.clone().timeout(Duration::from_millis(1500)),
        ),
    ];
    for (name, texts, expected) in cases {
        for text in texts {
            let read = base.clone().set(name, text).unwrap();
            assert_eq!(format!("{read:?}"), format!("{expected:?}"), "{name}={text:?}");
        }
    }
}

#[test]
fn a_bad_value_is_named_with_its_setting_and_what_that_accepts() {
    for setting in Setting::ALL {
        for text in ["a:b", "99999999999999999999:", "4é", "1,5:"] {
            let error = Worker::builder().set(setting.name, text).unwrap_err().to_string();
            assert!(
                [setting.name, text, setting.accepts].iter().all(|part| error.contains(part)),
                "{error}"
            );
        }
    }
    let past_the_limit = [
        ("gid_index", "256"),
        ("gid_index", "-2"),
        ("mtu", "1500"),
        ("service_level", "16"),
        ("partition_key", "0"),
        ("retry_count", "8"),
        ("ack_timeout", "32"),
        ("timeout", "14"),
        ("timeout", "-1s"),
        ("slice_size", "0"),
        ("slice_size", "4G"),
        ("rails_max", "17"),
        ("lane_ports", "0"),
        ("lane_ports", "75-70"),
        ("lane_ports", "70-"),
        ("lane_ports", "70,75"),
        ("lane_ports", "70-65536"),
        ("no_such_setting", "1"),
    ];
    for (name, text) in past_the_limit {
        assert!(Worker::builder().set(name, text).is_err(), "{name}={text}");
    }
}

#[test]
fn a_typed_setting_out_of_range_is_refused_even_without_a_device() {
    let builder = || Worker::builder().driver(Driver::Loopback);
    for (builder, name) in [
        (builder().service_level(16), "service_level"),
        (builder().rails_max(0), "rails_max"),
        (builder().lane_ports(0..=9), "lane_ports"),
        (builder().lane_ports(RangeInclusive::new(9, 8)), "lane_ports"),
    ] {
        assert!(builder.build().unwrap_err().to_string().contains(name));
    }
}

#[test]
fn every_setting_is_in_the_manual() {
    let manual = include_str!("../../../../docs/configuration.md");
    for setting in Setting::ALL {
        let row = format!("| `{}` | `--{}` |", setting.variable(), setting.name.replace('_', "-"));
        assert!(manual.contains(&row), "{row}");
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn the_environment_reaches_the_queue_pair_and_the_builder_overrides_it() {
    let variables = "NIC_MODEL_LINK=roce NIC_MODEL_DEVICES=2 TIDEWIRE_DEVICES=MLX5_1 MC_GID_INDEX=1 \
        TIDEWIRE_TRAFFIC_CLASS=106 TIDEWIRE_SERVICE_LEVEL=3 TIDEWIRE_MTU=512 TIDEWIRE_ACK_TIMEOUT=20 \
        TIDEWIRE_RETRY_COUNT=2 TIDEWIRE_RNR_RETRY_COUNT=5";
    on_model(variables, || {
        let connections = |builder: Builder| {
            let builder = builder.driver(Driver::Mlx5);
            let _link = Link::new(builder.clone(), builder).unwrap();
            [0, 1].map(model::connection)
        };
        assert_eq!(connections(Worker::builder()), [None, Some([1, 106, 3, 2, 20, 2, 5])]);
        let own = Worker::builder().device("mlx5_0").gid_index(None).traffic_class(4);
        assert_eq!(connections(own), [Some([3, 4, 3, 2, 20, 2, 5]), None]);
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn a_partition_is_found_by_its_key_and_a_port_outside_it_is_rejected() {
    on_model("NIC_MODEL_DEVICES=2", || {
        model::describe("class/infiniband/mlx5_1/ports/1/pkeys/0", "0x8012\n");
        let diagnosis = Worker::builder().partition_key(0x12).diagnose().unwrap();
        assert_eq!((diagnosis.chosen.len(), &*diagnosis.chosen[0].port.device), (1, "mlx5_1"));
        assert!(
            diagnosis.rejected[0].to_string().contains("partition 0x0012; choose one of [0xffff]")
        );
        // The model has only slot 0, so its refusal shows the slot that was asked for.
        model::describe("class/infiniband/mlx5_1/ports/1/pkeys/5", "0x8013\n");
        let error =
            Worker::builder().driver(Driver::Mlx5).partition_key(0x8013).build().unwrap_err();
        assert!(error.to_string().contains("partition key index 5"), "{error}");
    });
}
