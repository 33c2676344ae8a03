//! A diagnosis for programs.

use super::text::{link_name, state_name};
use serde_json::{Value, json};
use tidewire::Driver;
use tidewire::devices::Diagnosis;
use tidewire::devices::{Choice, Gid, PortInfo, Rejection, locked_limit_bytes};

pub fn report(diagnosis: &Diagnosis, is_live: bool) -> Value {
    let opened = diagnosis.rails.as_deref().unwrap_or_default();
    let rail = |choice: &Choice| {
        let PortInfo { device, port, .. } = &choice.port;
        let info = opened.iter().find(|rail| rail.device == Some(format!("{device}:{port}")));
        json!({
            "device": device,
            "port": port,
            "gid_index": choice.gid().index,
            "driver": info.map(|rail| rail.driver.name()),
            "driver_reason": info.map(|rail| &rail.reason),
        })
    };
    let rejection = |Rejection { device, port, reason, remedy, waits, .. }: &Rejection| json!({ "device": device, "port": port, "reason": reason, "remedy": remedy, "waits": waits });
    let others = opened.iter().filter(|rail| rail.device.is_none());
    let mut report = json!({
        "rails": Vec::from_iter(diagnosis.chosen.iter().map(rail)),
        "rejected": Vec::from_iter(diagnosis.rejected.iter().map(rejection)),
        "other_drivers": Vec::from_iter(others.map(|rail| rail.driver.name())),
        "warnings": diagnosis.warnings,
        "missing": diagnosis.snapshot.gaps,
        "error": diagnosis.rails.as_ref().err().map(ToString::to_string),
        "numa_node": diagnosis.numa_node,
        "ports": Vec::from_iter(diagnosis.snapshot.ports.iter().map(port)),
    });
    if is_live {
        report["locked_memory_bytes"] = json!(locked_limit_bytes());
        report["drivers"] = Driver::ALL.iter().copied().map(driver).collect();
    }
    report
}

fn port(port: &PortInfo) -> Value {
    let gid = |gid: &Gid| {
        json!({
            "index": gid.index,
            "type": gid.kind.to_string(),
            "address": gid.address.to_canonical(),
            "netdev": gid.netdev.as_ref().map(|netdev| &netdev.name),
        })
    };
    json!({
        "device": port.device,
        "port": port.port,
        "state": state_name(port),
        "link_layer": link_name(port),
        "lid": port.lid,
        "rate_mbit": port.rate_mbit,
        "numa_node": port.numa_node,
        "pci_address": port.pci_function.map(|function| function.to_string()),
        "gids": Vec::from_iter(port.gids.iter().map(gid)),
    })
}

fn driver(driver: Driver) -> Value {
    let found = driver.availability();
    json!({
        "name": driver.name(),
        "available": found.is_ok(),
        "detail": found.unwrap_or_else(|error| error.to_string()),
    })
}
