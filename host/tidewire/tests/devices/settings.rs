//! Settings as text, and their way to the device.

use std::net::Ipv6Addr;
use std::time::Duration;
use tidewire::{Builder, Driver, Limits, Setting, Worker};
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;

#[test]
fn values_are_read_as_people_type_them() {
    let base = Worker::builder();
    let mut limits = Limits::DEFAULT;
    (limits.regions, limits.lane_depth) = (7, 8);
    let cases: [(&str, &[&str], Builder); 11] = [
        ("gid_index", &["0", " 0\r\n", "00", "\"0\""], base.clone().gid_index(0)),
        ("GID-Index", &["", " ", "auto", "AUTO", "-1"], base.clone().gid_index(None)),
        (
            "slice_size",
            &["4M", "4MiB", " 4 mb ", "4096k", "4194304"],
            base.clone().slice_bytes_max(4 << 20),
        ),
        ("bounce_buffer_size", &["32 kb", "32KiB"], base.clone().bounce_buffer_bytes(32 << 10)),
        (
            "listen",
            &["[::1]:70", " '[0::1]:70'\r\n", "0:0:0:0:0:0:0:1:70"],
            base.clone().listen((Ipv6Addr::LOCALHOST, 70)),
        ),
        (
            "advertise",
            &["localhost", "127.0.0.1", "::ffff:127.0.0.1"],
            base.clone().advertise([127, 0, 0, 1]),
        ),
        (
            "limits",
            &["regions=7,lane_depth=8", " Lane-Depth: 8; regions = 7"],
            base.clone().limits(limits),
        ),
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
    for setting in Setting::ALL.iter().filter(|setting| setting.name != "token") {
        for text in ["a:b", "99999999999999999999:", "4é:", "1,5:"] {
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
        ("listen", "7471"),
        ("advertise", "0.0.0.0"),
        ("limits", "regions"),
        ("limits", "peers=5"),
        ("metrics", "9400"),
        ("no_such_setting", "1"),
    ];
    for (name, text) in past_the_limit {
        assert!(Worker::builder().set(name, text).is_err(), "{name}={text}");
    }
}

#[test]
fn a_typed_setting_out_of_range_is_refused_even_without_a_device() {
    let builder = || Worker::builder().driver(Driver::Loopback);
    for (builder, name) in
        [(builder().service_level(16), "service_level"), (builder().rails_max(0), "rails_max")]
    {
        assert!(builder.build().unwrap_err().to_string().contains(name));
    }
}

/// `UPDATE_MANUAL=1` writes the table anew.
#[test]
fn the_manual_has_the_table_of_settings() {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let mut table = "| Variable | Flag | Builder | What it is | Values | Default |\n".to_owned();
    table += "| --- | --- | --- | --- | --- | --- |\n";
    for setting @ Setting { method, meaning, accepts, default, .. } in Setting::ALL {
        let flag = code(&setting.flag().map_or(String::new(), |flag| format!("--{flag}")));
        let (variable, accepts, default) =
            (setting.variable(), accepts.replace('*', "\\*"), code(default));
        table += &format!(
            "| `{variable}` | {flag} | `{method}` | {meaning} | {accepts} | {default} |\n"
        );
    }
    let manual = include_str!("../../../../docs/configuration.md");
    let start = manual.find("| Variable |").unwrap();
    let old = &manual[start..=start + manual[start..].find("\n\n").unwrap()];
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
        return std::fs::write(path, manual.replace(old, &table)).unwrap();
    }
    assert_eq!(old, table, "run this test with UPDATE_MANUAL=1");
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
            let _pair = Pair::of(builder.clone(), builder);
            [0, 1].map(nic_model::connection)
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
        nic_model::describe("class/infiniband/mlx5_1/ports/1/pkeys/0", "0x8012\n");
        let diagnosis = Worker::builder().partition_key(0x12).diagnose().unwrap();
        assert_eq!((diagnosis.chosen.len(), &*diagnosis.chosen[0].port.device), (1, "mlx5_1"));
        assert!(
            diagnosis.rejected[0].to_string().contains("partition 0x0012; choose one of [0xffff]")
        );
        // The model has only slot 0, so its refusal shows the slot that was asked for.
        nic_model::describe("class/infiniband/mlx5_1/ports/1/pkeys/5", "0x8013\n");
        let error =
            Worker::builder().driver(Driver::Mlx5).partition_key(0x8013).build().unwrap_err();
        assert!(error.to_string().contains("partition key index 5"), "{error}");
    });
}
