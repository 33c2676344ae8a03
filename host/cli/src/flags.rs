//! The flags that set up a worker, which every command has.

use crate::settings::{self, Auto};
use crate::status::Usage;
use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use tidewire::devices::{PortState, Snapshot};
use tidewire::{Builder, Driver, Setting, Worker};

const HEADING: &str = "Settings (each can also be auto)";

/// `--driver`, and a flag for each of the library's settings.
pub struct Flags {
    pub driver: Option<Driver>,
    values: Vec<(&'static str, String)>,
    queue_pairs: Option<u8>,
}

impl Flags {
    /// The environment's settings, overridden by these.
    pub fn builder(&self) -> tidewire::Result<Builder> {
        let set = |builder: Builder, (name, text): &(&str, String)| builder.set(name, text);
        Ok(self.values.iter().try_fold(Worker::builder(), set)?.driver(self.driver))
    }

    /// The same for a test of a path. If a driver or a device is named, nothing may stand in for it.
    pub fn strict_builder(&self) -> Result<Builder> {
        self.without_fallback(self.builder()?).map_err(Usage::mark)
    }

    fn without_fallback(&self, builder: Builder) -> Result<Builder> {
        if !self.names_a_path() {
            return Ok(builder);
        }
        ensure!(
            self.given("failover").is_none_or(|text| ["off", "no", "false", "0"].contains(&&*text)),
            "--driver and --device forbid failover, so leave out --failover, or use --drivers"
        );
        let list = self.chosen("drivers");
        let is_listed =
            |driver: &Driver| list.as_ref().is_none_or(|list| list.contains(driver.name()));
        let rdma: Vec<_> = [Driver::Mlx5, Driver::Verbs].into_iter().filter(is_listed).collect();
        ensure!(
            self.driver.is_some() || !rdma.is_empty(),
            "--device needs the driver mlx5 or verbs, and the list of drivers has neither"
        );
        Ok(builder.drivers(self.driver.map_or(rdma, |driver| vec![driver])).failover(false))
    }

    /// perftest's `-q`, or 1.
    pub fn queue_pairs(&self) -> u64 {
        self.queue_pairs.map_or(1, u64::from)
    }

    /// The flags that were given and that only RDMA has a use for.
    pub fn rdma_only(&self) -> Vec<String> {
        let names = ["gid_index", "mtu", "traffic_class", "service_level", "ack_timeout"];
        let given = names.into_iter().filter(|name| self.given(name).is_some());
        given.map(|name| format!("--{}", name.replace('_', "-"))).collect()
    }

    pub fn names_a_path(&self) -> bool {
        self.driver.is_some() || self.given("devices").is_some()
    }

    /// The devices and ports that `--device` names in full, in lower case.
    pub fn named_devices(&self) -> Vec<String> {
        let list = self.given("devices").unwrap_or_default();
        let wanted = list.split(['^', '!']).next().unwrap_or_default().split([',', ';', ' ', '\t']);
        let mut names: Vec<_> = wanted
            .map(settings::plain)
            .filter(|name| !settings::is_auto(name) && name != "all" && !name.contains('*'))
            .collect();
        names.sort();
        names.dedup();
        names
    }

    /// A setting's value from its flag, its variable or its default, unless that is `auto`.
    pub fn chosen(&self, name: &str) -> Option<String> {
        let setting = Setting::ALL.iter().find(|setting| setting.name == name)?;
        let text =
            self.text(name).map(String::from).or_else(|| std::env::var(setting.variable()).ok());
        let text = text.filter(|text| !settings::is_auto(text)).unwrap_or(setting.default.into());
        Some(settings::plain(&text)).filter(|text| !settings::is_auto(text))
    }

    pub fn given(&self, name: &str) -> Option<String> {
        self.text(name).filter(|text| !settings::is_auto(text)).map(settings::plain)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|(flag, _)| *flag == name).map(|(_, text)| &**text)
    }
}

/// Whether one of the [named devices](Flags::named_devices) stands for this `name:port`.
pub fn is_named(port: &str, name: &str) -> bool {
    [port, port.split(':').next().unwrap_or(port)].iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn flag(setting: &'static Setting) -> Option<Arg> {
    let Setting { name, meaning, accepts, default, .. } = *setting;
    let check = |text: &str| {
        let refusal = |_| format!("it must be {}, or auto", setting.accepts);
        setting.check(text).map(|()| text.to_owned()).map_err(refusal)
    };
    let flag = Arg::new(name)
        .long(setting.flag()?)
        .value_name("VALUE")
        .value_parser(check)
        .allow_negative_numbers(true)
        .help(format!("{meaning}: {accepts} [env: {}] [default: {default}]", setting.variable()))
        .help_heading(HEADING);
    Some(match name {
        "devices" => {
            flag.short('d').visible_aliases(["device", "ib-dev"]).action(ArgAction::Append)
        }
        "lanes_per_rail" => flag.visible_alias("lanes"),
        "gid_index" => flag.short('x'),
        "mtu" => flag.short('m'),
        "traffic_class" => flag.visible_alias("tclass"),
        "service_level" => flag.short('S').visible_alias("sl"),
        "ack_timeout" => flag.short('u').visible_alias("qp-timeout"),
        _ => flag,
    })
}

/// The list of devices that means this port of each device in `list`, or else of every device.
fn on_port(list: Option<&str>, port: u8) -> Result<String, String> {
    let Some(list) = list.filter(|list| !settings::is_auto(list)) else {
        let ports = Snapshot::live().ports.into_iter();
        let ports = ports.filter(|info| info.port == port && info.state == PortState::Active);
        let list = Vec::from_iter(ports.map(|info| format!("{}:{port}", info.device))).join(",");
        return Some(list).filter(|list| !list.is_empty()).ok_or_else(|| {
            format!(
                "-i is {port}, but no RDMA device has an active port {port}: see `tidewire devices`"
            )
        });
    };
    if list.contains([':', '/', '^', '!']) {
        return Err(format!(
            "-i needs plain names in -d, so write each port as NAME:{port} instead"
        ));
    }
    let names = list.split([',', ';', ' ', '\t']).map(settings::plain).filter(|it| !it.is_empty());
    Ok(Vec::from_iter(names.map(|name| format!("{name}:{port}"))).join(","))
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let names: Vec<_> = Driver::ALL.iter().map(|driver| driver.name()).collect();
        let driver = Arg::new("driver")
            .long("driver")
            .value_name("NAME")
            .value_parser(settings::driver)
            .help(format!(
                "Use this driver or fail: {} [default: the best that works]",
                names.join(", ")
            ))
            .help_heading(HEADING);
        let port = Arg::new("ib-port")
            .short('i')
            .long("ib-port")
            .value_name("N")
            .value_parser(clap::value_parser!(u8).range(1..))
            .help("Use only this port of each device [default: every port]");
        let queue_pairs = Arg::new("qp")
            .short('q')
            .long("qp")
            .value_name("N")
            .value_parser(clap::value_parser!(u8).range(1..=64))
            .conflicts_with("lanes_per_rail")
            .help("Lanes on each rail, as --lanes. As in perftest, -n and -t then count for each");
        command.args([port, queue_pairs, driver]).args(Setting::ALL.iter().filter_map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &Setting| {
            setting.flag()?;
            let mut texts: Vec<_> = matches.get_many::<String>(setting.name)?.cloned().collect();
            // In one list, an exclusion would take in the names that follow it.
            texts.sort_by_key(|text| text.contains(['^', '!']));
            Some((setting.name, texts.join(",")))
        };
        let mut values: Vec<_> = Setting::ALL.iter().filter_map(given).collect();
        let queue_pairs = matches.get_one::<u8>("qp").copied();
        values.extend(queue_pairs.map(|count| ("lanes_per_rail", count.to_string())));
        if let Some(&port) = matches.get_one::<u8>("ib-port") {
            let devices = values.extract_if(.., |(name, _)| *name == "devices").next();
            let list = on_port(devices.as_ref().map(|(_, list)| &**list), port);
            let refusal = |cause| clap::Error::raw(ErrorKind::ValueValidation, cause);
            values.push(("devices", list.map_err(refusal)?));
        }
        Ok(Self {
            driver: matches.get_one::<Auto<Driver>>("driver").and_then(|driver| driver.0),
            values,
            queue_pairs,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
