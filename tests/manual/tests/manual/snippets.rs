//! The Rust that the pages quote, with what it needs around it.

use std::io;
use std::sync::Mutex;
use std::time::Duration;
use tidewire::{
    BatchOptions, BlockList, Blocks, CopyHooks, DeviceKind, DeviceMemory, Driver, Engine, Peer,
    Region, RegionOptions, RemoteId, Result, Rights, Task, Transfer, Worker,
};

pub const TIMEOUT: Duration = Duration::from_secs(60);
const CACHE_BYTES: usize = 1 << 20;

/// An engine, and a peer whose `cache` it has imported.
pub struct Scene {
    pub engine: Engine,
    pub peer: Peer,
    pub remote: RemoteId,
    pub server: Engine,
    pub cache: Region,
}

impl Scene {
    fn new() -> Result<Self> {
        Self::of(Engine::new()?)
    }

    pub fn of(engine: Engine) -> Result<Self> {
        let server = Engine::new()?;
        let cache = server.allocate(CACHE_BYTES, Rights::all())?;
        cache.write(0, b"theirs")?;
        server.publish("cache", &cache)?;
        let peer = engine.connect(server.address())?;
        let remote = peer.import_published("cache", TIMEOUT)?;
        Ok(Self { engine, peer, remote, server, cache })
    }
}

/// Stands in for a GPU's memory and its copy calls.
struct Copier(Mutex<[u8; 64]>);

impl CopyHooks for Copier {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..into.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap()[offset as usize..][..from.len()].copy_from_slice(from);
        Ok(())
    }
}

#[test]
fn a_worker_fetches_a_region() -> Result<()> {
    let scene = Scene::new()?;
    let address = scene.server.address();

    let mut worker = Worker::new()?;
    let local = worker.allocate(4096, Rights::empty())?;
    let endpoint = worker.connect(address)?;
    let remote = worker.import_published(endpoint, "cache", TIMEOUT)?;
    let get = worker.get(local.all(), remote.at(0))?;
    worker.wait(get, TIMEOUT)?;

    assert!(local.to_vec()?.starts_with(b"theirs"));
    Ok(())
}

#[test]
fn a_worker_scatters_rows_in_a_burst() -> Result<()> {
    let (scene, mut worker) = (Scene::new()?, Worker::new()?);
    let local = worker.allocate(800, Rights::empty())?;
    local.write(792, b"last row")?;
    let endpoint = worker.connect(scene.server.address())?;
    let remote = worker.import_published(endpoint, "cache", TIMEOUT)?;

    let flow = worker.put_flow(&local, remote)?;
    let mut burst = worker.burst(&flow)?;
    for row in 0..100 {
        burst.submit_silent(8 * row, 4096 * row, 8)?; // local offset, remote offset, length
    }
    drop(burst);
    let flush = worker.flush(endpoint)?;
    worker.wait(flush, TIMEOUT)?;

    assert!(scene.cache.to_vec()?[4096 * 99..].starts_with(b"last row"));
    Ok(())
}

#[test]
fn an_engine_scatters_rows_in_a_burst() -> Result<()> {
    let Scene { engine, peer, remote, server: _server, cache } = Scene::new()?;
    let local = engine.allocate(800, Rights::empty())?;
    local.write(792, b"last row")?;

    let flow = peer.put_flow(&local, remote)?;
    let row = |at: u64| Transfer { local_offset: 8 * at, remote_offset: 4096 * at, length: 8 };
    let burst: Vec<_> = (0..100).map(row).collect();
    flow.submit(&burst, TIMEOUT)?;
    peer.flush()?.wait(TIMEOUT)?;

    assert!(cache.to_vec()?[4096 * 99..].starts_with(b"last row"));
    Ok(())
}

#[test]
fn a_request_is_waited_for_or_awaited() -> Result<()> {
    use std::task::{Context, Poll, Waker};
    let Scene { engine, peer, remote, server: _server, cache } = Scene::new()?;
    let local = engine.allocate(6, Rights::empty())?;
    let mut example = std::pin::pin!(async {
        peer.get(local.all(), remote.at(0))?.wait(TIMEOUT)?; // from any thread
        peer.put(local.all(), remote.at(64))?.await?; // or in any runtime
        peer.flush()?.await
    });
    loop {
        if let Poll::Ready(result) = example.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            result?;
            assert!(cache.to_vec()?[64..].starts_with(b"theirs"));
            return Ok(());
        }
        std::thread::yield_now();
    }
}

#[test]
fn a_batch_ends_with_its_notification() -> Result<()> {
    let Scene { engine, peer, remote, server, cache: _cache } = Scene::new()?;
    let local = engine.allocate(8192, Rights::empty())?;

    let tasks = [
        Task::Put(local.slice(0, 4096), remote.at(8192)),
        Task::Get(local.slice(4096, 4096), remote.at(0)),
    ];
    let options = BatchOptions::new().timeout(TIMEOUT).notification(b"request 17");
    let batch = peer.submit_batch(&tasks, &options)?;
    assert_eq!(batch.wait(TIMEOUT)?, 8192);

    assert_eq!(server.wait_notification(TIMEOUT)?.bytes(), b"request 17");
    Ok(())
}

#[test]
fn a_block_list_moves_the_blocks_that_it_names() -> Result<()> {
    let Scene { engine, peer, remote, server: _server, cache } = Scene::new()?;
    let (layers, remotes) = ([engine.allocate(CACHE_BYTES, Rights::empty())?], [remote]);
    let (their_ids, count) = (engine.allocate(4, Rights::empty())?, 1);
    their_ids.write(0, &3_u32.to_ne_bytes())?;
    layers[0].write(0, b"ours")?;

    let pairs = layers.iter().zip(&remotes);
    let regions: Vec<_> = pairs.map(|(layer, remote)| (layer.all(), remote.at(0))).collect();
    let list = BlockList {
        regions: &regions,
        block_bytes: 32 << 10,
        count,
        local: Blocks { stride_bytes: 32 << 10, ids: None },
        remote: Blocks { stride_bytes: 32 << 10, ids: Some(their_ids.all()) },
    };
    peer.submit_batch(&[Task::PutBlocks(&list)], &BatchOptions::new())?.wait(TIMEOUT)?;

    assert!(cache.to_vec()?[3 * (32 << 10)..].starts_with(b"ours"));
    Ok(())
}

#[test]
fn settings_choose_the_driver() -> Result<()> {
    let scene = Scene::new()?;

    let builder = Engine::builder().drivers([Driver::Verbs, Driver::Tcp]).traffic_class(106);
    let engine = builder.set("slice_size", "4MiB")?.build_engine(1)?;

    let peer = engine.connect(scene.server.address())?;
    peer.wait_connected(TIMEOUT)?;
    assert_ne!(peer.route()?.driver, Driver::Shm);
    Ok(())
}

#[test]
fn a_revoked_peer_loses_its_endpoint() -> Result<()> {
    let (engine, other) = (Engine::new()?, Engine::new()?);
    let peer = engine.connect(other.address())?;
    peer.wait_connected(TIMEOUT)?;

    let cache = engine.allocate(1 << 20, RegionOptions::new(Rights::WRITE).revocable())?;
    engine.publish("cache", &cache)?;
    // Later, a request is aborted while `peer` writes to the cache.
    peer.revoke()?;

    peer.wait_closed(TIMEOUT)
}

#[test]
fn device_memory_is_registered_and_found_by_address() -> Result<()> {
    let Scene { engine, peer, remote, server: _server, cache } = Scene::new()?;
    let (tensor, hooks) = (vec![0_u8; 64], Copier(Mutex::new([7; 64])));
    let (address, length) = (tensor.as_ptr().addr() as u64, 64);

    // SAFETY: `tensor` keeps the allocation alive.
    let memory = unsafe { DeviceMemory::pointer(address, length) };
    let memory = memory.kind(DeviceKind::Rocm).hooks(hooks).owner(tensor);
    let region = engine.register_device(memory, Rights::READ | Rights::WRITE)?;

    let (source_address, target_address) = (address, peer.remote_range(remote)?.start);

    let from = engine.local_at(source_address, length)?;
    let to = peer.remote_at(target_address, length, Rights::WRITE)?;
    peer.put(from, to)?.wait(TIMEOUT)?;

    peer.flush()?.wait(TIMEOUT)?;
    assert_eq!(cache.to_vec()?[..64], region.to_vec()?);
    Ok(())
}
