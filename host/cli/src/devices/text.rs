//! A diagnosis for people.

use super::printable;
use crate::settings::show_size;
use tidewire::Driver;
use tidewire::devices::Diagnosis;
use tidewire::devices::{Choice, GidKind, LinkLayer, PortInfo, PortState, locked_limit_bytes};

pub fn report(diagnosis: &Diagnosis, is_live: bool) -> String {
    let unused = |waits: bool| {
        let ports = diagnosis.rejected.iter().filter(move |port| port.waits == waits);
        ports.flat_map(|port| {
            [format!("{}: {}", port.name(), port.reason), format!("  Remedy: {}", port.remedy)]
        })
    };
    let ports = diagnosis.snapshot.ports.iter().flat_map(|port| describe(port, &diagnosis.chosen));
    let mut sections = vec![
        ("Ports", ports.collect()),
        ("Missing", diagnosis.snapshot.gaps.clone()),
        ("Rails, best first", rails(diagnosis)),
        ("Rails that wait for their ports", unused(true).collect()),
        ("Rejected", unused(false).collect()),
        ("Warnings", diagnosis.warnings.clone()),
    ];
    if is_live {
        sections.push(("Locked memory", vec![locked_memory()]));
        sections.push(("Drivers", Driver::ALL.iter().copied().map(driver).collect()));
    } else {
        let note = "This is a copy: no device was probed, and its locked-memory limit and drivers are not known.";
        sections.push(("Note", vec![note.into()]));
    }
    sections.retain(|(_, lines)| !lines.is_empty());
    let section = |(title, lines): (&str, Vec<String>)| {
        lines.iter().fold(format!("{title}\n"), |text, line| text + "  " + &printable(line) + "\n")
    };
    sections.into_iter().map(section).collect::<Vec<_>>().join("\n")
}

/// A line for the port and one for each GID, with a star at the chosen one.
fn describe(port: &PortInfo, chosen: &[Choice]) -> Vec<String> {
    let PortInfo { device, port: number, lid, rate_mbit, mtu_bytes, .. } = port;
    let facts = [
        Some(format!("{}, {}", state_name(port), link_name(port))),
        (*lid != 0).then(|| format!("LID {lid}")),
        (*rate_mbit != 0).then(|| format!("{} Gbit/s", f64::from(*rate_mbit) / 1000.0)),
        (*mtu_bytes != 0).then(|| format!("MTU {mtu_bytes}")),
        port.numa_node.map(|node| format!("NUMA node {node}")),
    ];
    let head = format!(
        "{device}:{number}  {}",
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    );
    let best = chosen.iter().find(|choice| choice.port == *port).map(Choice::gid);
    let gids = port.gids.iter().map(|gid| {
        let mark = if best == Some(gid) { '*' } else { ' ' };
        let is_foreign = gid.netdev.is_none() && gid.kind != GidKind::InfiniBand;
        let note = if is_foreign { " (no interface in this namespace)" } else { "" };
        format!("{mark} GID {:<3} {gid}{note}", gid.index)
    });
    [head].into_iter().chain(gids).collect()
}

fn rails(diagnosis: &Diagnosis) -> Vec<String> {
    let Ok(opened) = &diagnosis.rails else {
        return vec!["None: with these settings, a worker would not start.".into()];
    };
    let mut lines = Vec::new();
    for choice in &diagnosis.chosen {
        let (name, gid) = (format!("{}:{}", choice.port.device, choice.port.port), choice.gid());
        let node = diagnosis.numa_node.filter(|_| choice.is_far());
        let distance = node.map(|node| format!(", away from the memory on NUMA node {node}"));
        lines.push(format!("{name}  GID {} ({gid}){}", gid.index, distance.unwrap_or_default()));
        let rail = opened.iter().find(|rail| rail.device.as_ref() == Some(&name));
        lines.extend(rail.map(|rail| format!("  Driver: {} ({})", rail.driver, rail.reason)));
    }
    let others = opened.iter().filter(|rail| rail.device.is_none()).map(|rail| rail.driver.name());
    let others = others.collect::<Vec<_>>().join(", ");
    if lines.is_empty() {
        lines.push(format!("No RDMA port can be used. Tidewire will use instead: {others}"));
    } else if !others.is_empty() {
        lines.push(format!("Beside these: {others}"));
    }
    lines
}

fn locked_memory() -> String {
    locked_limit_bytes().map_or("unlimited".into(), |bytes| {
        format!(
            "{} (RLIMIT_MEMLOCK). Queues and pinned regions count once for each RDMA rail; \
             `ulimit -l unlimited` lifts the limit",
            show_size(bytes)
        )
    })
}

fn driver(driver: Driver) -> String {
    match driver.availability() {
        Ok(detail) => format!("{driver:<9} available, {detail}"),
        Err(error) => format!("{driver:<9} not available: {error}"),
    }
}

pub fn state_name(port: &PortInfo) -> &'static str {
    match port.state {
        PortState::Down => "down",
        PortState::Initializing => "initializing",
        PortState::Armed => "armed",
        PortState::Active => "active",
        _ => "state unknown",
    }
}

pub fn link_name(port: &PortInfo) -> &'static str {
    match port.link_layer {
        LinkLayer::InfiniBand => "InfiniBand",
        LinkLayer::Ethernet => "Ethernet",
        _ => "link layer unspecified",
    }
}
