//! The examples of `docs/guarantees.md`, with what they need around them.

use crate::snippets::{Scene, TIMEOUT};
use tidewire::{
    BatchOptions, Driver, Engine, Error, Failure, Region, RemoteId, Result, Rights, Task,
};

const DATA: &[u8] = b"the data";

/// On tcp a put is still pending when its call returns, as it is on a NIC.
fn scene() -> Result<(Scene, Region)> {
    let scene = Scene::of(Engine::builder().driver(Driver::Tcp).build_engine(1)?)?;
    let data = scene.engine.allocate(DATA.len(), Rights::empty())?;
    data.write(0, DATA)?;
    Ok((scene, data))
}

/// Imports a region that the server then deregisters, so that every put to it fails.
fn import_withdrawn(scene: &Scene) -> Result<RemoteId> {
    let region = scene.server.allocate(DATA.len(), Rights::WRITE)?;
    let remote = scene.peer.import(region.descriptor())?;
    scene.server.deregister(&region)?;
    Ok(remote)
}

#[test]
fn a_result_never_changes() -> Result<()> {
    let (Scene { ref peer, remote, .. }, ref data) = scene()?;

    let put = peer.put(data.all(), remote.at(0))?;
    put.wait(TIMEOUT)?;
    put.cancel()?; // too late, so it changes nothing
    assert!(put.wait(TIMEOUT).is_ok());
    Ok(())
}

#[test]
fn a_buffer_is_reused_after_a_cancel() -> Result<()> {
    let (Scene { ref peer, remote, .. }, ref data) = scene()?;

    let get = peer.get(data.all(), remote.at(0))?;
    get.cancel()?; // the get may still be writing to `data`
    match get.wait(TIMEOUT) {
        Ok(_) | Err(Error::Failed(Failure::Cancelled)) => data.write(0, b"reused!!")?, // now it cannot
        Err(error) => return Err(error),
    }

    peer.acknowledge()?;
    peer.flush()?.wait(TIMEOUT)?;
    assert_eq!(data.to_vec()?, b"reused!!");
    Ok(())
}

#[test]
fn a_notification_follows_its_data() -> Result<()> {
    let (Scene { ref peer, remote, ref server, ref cache, .. }, ref data) = scene()?;

    peer.put(data.all(), remote.at(0))?.detach();
    peer.fence()?;
    peer.notify(b"ready")?.detach();

    server.wait_notification(TIMEOUT)?;
    assert!(cache.to_vec()?.starts_with(b"the data"));
    Ok(())
}

#[test]
fn a_failure_stops_the_work_behind_a_fence() -> Result<()> {
    let (scene, data) = scene()?;
    let (peer, withdrawn) = (&scene.peer, import_withdrawn(&scene)?);

    peer.put(data.all(), withdrawn.at(0))?.detach(); // fails, since its owner has deregistered the region
    peer.fence()?;
    let flag = peer.notify(b"ready")?;
    assert!(matches!(flag.wait(TIMEOUT), Err(Error::Failed(Failure::FenceBroken))));

    peer.acknowledge()?;
    peer.notify(b"giving up")?.wait(TIMEOUT)?;

    assert_eq!(scene.server.wait_notification(TIMEOUT)?.bytes(), b"giving up");
    Ok(())
}

#[test]
fn a_flush_makes_a_put_visible() -> Result<()> {
    let (Scene { ref peer, remote, ref cache, .. }, ref data) = scene()?;

    peer.put(data.all(), remote.at(0))?.wait(TIMEOUT)?; // the peer has acknowledged the bytes
    peer.flush()?.wait(TIMEOUT)?; // they are in its memory
    assert!(cache.to_vec()?.starts_with(b"the data"));
    Ok(())
}

#[test]
fn a_close_reports_a_failure_that_nobody_saw() -> Result<()> {
    let (scene, data) = scene()?;
    let (peer, withdrawn) = (&scene.peer, import_withdrawn(&scene)?);

    peer.put(data.all(), withdrawn.at(0))?.detach(); // fails, and nobody waits for it
    let closed = peer.close().and_then(|()| peer.wait_closed(TIMEOUT));
    assert!(matches!(closed, Err(Error::Incomplete { failure: Failure::WrongKey, .. })));
    Ok(())
}

#[test]
fn a_refused_batch_moves_nothing() -> Result<()> {
    let (Scene { ref peer, remote, ref cache, .. }, ref data) = scene()?;

    let good = Task::Put(data.all(), remote.at(0));
    let out_of_bounds = Task::Put(data.all(), remote.at(1 << 40));
    let batch = peer.submit_batch(&[good, out_of_bounds], &BatchOptions::new());
    assert!(matches!(batch, Err(Error::Refused(_)))); // and `good` has not started

    peer.flush()?.wait(TIMEOUT)?;
    assert!(cache.to_vec()?.starts_with(b"theirs"));
    Ok(())
}

#[test]
fn a_notification_arrives_once_though_its_lane_fails() -> Result<()> {
    let (Scene { ref peer, remote, ref server, .. }, ref data) = scene()?;
    // Only a lane that has connected can be replaced.
    peer.put(data.all(), remote.at(0))?.wait(TIMEOUT)?;

    peer.notify(b"first")?.detach();
    peer.replace_lane(0)?; // as if the lane had failed
    peer.notify(b"second")?.detach();

    assert_eq!(server.wait_notification(TIMEOUT)?.bytes(), b"first");
    assert_eq!(server.wait_notification(TIMEOUT)?.bytes(), b"second");
    Ok(())
}

#[test]
fn an_owner_shares_a_counter_with_its_peer() -> Result<()> {
    let (Scene { ref peer, remote, ref server, .. }, _) = scene()?;

    let itself = server.connect(server.address())?;
    let own_cache = itself.import_published("cache", TIMEOUT)?;
    let by_owner = itself.fetch_add(own_cache.at(64), 1)?;
    let by_client = peer.fetch_add(remote.at(64), 1)?;
    assert_eq!(by_owner.wait(TIMEOUT)? + by_client.wait(TIMEOUT)?, 1); // one saw 0, and the other 1
    Ok(())
}

#[test]
fn a_peer_has_only_the_rights_that_it_was_given() -> Result<()> {
    let (Scene { ref peer, ref server, .. }, ref data) = scene()?;

    let weights = server.allocate(4096, Rights::READ)?;
    let imported = peer.import(weights.descriptor())?;
    peer.get(data.all(), imported.at(0))?.wait(TIMEOUT)?;
    assert!(peer.put(data.all(), imported.at(0)).is_err());
    Ok(())
}
