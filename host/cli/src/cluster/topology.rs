//! Which port of each host belongs to which rail.

use crate::ends::Port;

/// The ports, one of each host, that should reach each other.
pub struct Rail {
    pub name: String,
    /// By rank.
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostPort {
    /// The host takes part with this port, or with whatever driver works.
    Works(Option<String>),
    /// It should have a port that works here, and this is why it has none.
    Broken(String),
    /// It is not expected to, or has not come.
    Empty,
}

impl Rail {
    pub fn working_ranks(&self) -> Vec<usize> {
        (0..self.host_ports.len())
            .filter(|&rank| matches!(self.host_ports[rank], HostPort::Works(_)))
            .collect()
    }

    pub fn port(&self, rank: usize) -> Option<String> {
        if let HostPort::Works(port) = &self.host_ports[rank] { port.clone() } else { None }
    }
}

/// The rails of hosts that have these ports. Ports match by name if the host with the most has all names, and else by
/// position. If no port is up anywhere, there is one rail, without ports.
pub fn rails(hosts: &[Option<Vec<Port>>]) -> Vec<Rail> {
    let wanted =
        |ports: &Vec<Port>| Vec::from_iter(ports.iter().filter(|it| !it.is_left_out).cloned());
    let hosts = Vec::from_iter(hosts.iter().map(|ports| ports.as_ref().map(wanted)));
    let present = || hosts.iter().flatten();
    let most = present().rev().max_by_key(|ports| ports.len()).cloned().unwrap_or_default();
    let is_by_name = present().flatten().all(|port| most.iter().any(|it| it.device == port.device));

    let rail = |(position, Port { device: name, .. }): (usize, &Port)| {
        let own = |ports: &Vec<Port>| match is_by_name {
            true => ports.iter().find(|port| port.device == *name).cloned(),
            false => ports.get(position).cloned(),
        };
        let up = present().filter_map(own).filter(|port| port.is_up).count();
        let is_expected = 2 * up > present().count();
        let host_port = |ports: &Option<Vec<Port>>| match ports.as_ref().map(own) {
            Some(Some(Port { device, problem: None, .. })) => HostPort::Works(Some(device)),
            Some(Some(Port { problem: Some(problem), is_up, .. })) if is_up || is_expected => {
                HostPort::Broken(problem)
            }
            Some(None) if is_expected => {
                HostPort::Broken("it lacks the port, which most hosts have".into())
            }
            _ => HostPort::Empty,
        };
        Rail { name: name.clone(), host_ports: hosts.iter().map(host_port).collect() }
    };
    let rails = most.iter().enumerate().map(rail);
    let rails = Vec::from_iter(
        rails.filter(|rail| rail.host_ports.iter().any(|it| *it != HostPort::Empty)),
    );
    if !rails.is_empty() {
        return rails;
    }
    let host_port =
        |ports: &Option<_>| if ports.is_some() { HostPort::Works(None) } else { HostPort::Empty };
    vec![Rail { name: "default".into(), host_ports: hosts.iter().map(host_port).collect() }]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is a list of ports, of which one with `!` is down. Each rail comes as its name and each host's port.
    fn matched(hosts: &[&str]) -> Vec<String> {
        let port = |name: &str| Port {
            device: name.trim_start_matches('!').into(),
            is_up: !name.starts_with('!'),
            is_left_out: false,
            problem: name.starts_with('!').then(|| "down".into()),
            driver: None,
        };
        let ports =
            |host: &&str| (*host != "absent").then(|| host.split_whitespace().map(port).collect());
        let host_port = |host_port: &HostPort| match host_port {
            HostPort::Works(port) => port.clone().unwrap_or("any".into()),
            HostPort::Broken(_) => "broken".into(),
            HostPort::Empty => "-".into(),
        };
        let rails = rails(&Vec::from_iter(hosts.iter().map(ports)));
        let text = |rail: &Rail| {
            format!(
                "{}: {}",
                rail.name,
                Vec::from_iter(rail.host_ports.iter().map(host_port)).join(" ")
            )
        };
        rails.iter().map(text).collect()
    }

    #[test]
    fn a_port_that_most_hosts_have_is_expected_of_all() {
        assert_eq!(
            matched(&["b !c", "a b !c", "a !b !c", "absent", "a b c"]),
            ["a: broken a a - a", "b: b b broken - b", "c: - - - - c"]
        );
    }

    #[test]
    fn unlike_names_match_by_position() {
        assert_eq!(matched(&["a b", "x y"]), ["a: a x", "b: b y"]);
    }

    #[test]
    fn hosts_without_a_port_that_is_up_share_one_rail() {
        assert_eq!(matched(&["", "!a", "absent"]), ["default: any any -"]);
    }
}
