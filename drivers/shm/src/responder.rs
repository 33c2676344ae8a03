//! The thread that hands a region's file to each peer that presents its secret.
//!
//! With it, peers need no progress of the owner. It starts once the rail has both a shared region
//! and a peer, and ends with the last peer. It blocks on no peer, and takes one packet from each in
//! turn.

use crate::error::{Error, during};
use crate::file_request::{FileReply, FileRequest};
use crate::pages::Pages;
use crate::sys::poller::Poller;
use crate::sys::socket::{self, FILES_MAX, HungUp, Socket};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{io, process};
use tidewire_core::Reader;
use tidewire_fork::SignalsBlocked;

const STACK_BYTES: usize = 256 << 10;

/// A region that peers can ask for.
pub(crate) struct SharedRegion {
    pub pages: Pages,
    pub address: u64,
    pub secret: u64,
}

struct Requester {
    socket: Arc<Socket>,
    has_files: bool,
}

struct Thread {
    poller: Arc<Poller>,
    handle: JoinHandle<()>,
}

#[derive(Default)]
struct ResponderState {
    regions: BTreeMap<u32, SharedRegion>,
    peers: BTreeMap<RawFd, Requester>,
    thread: Option<Thread>,
}

#[derive(Default)]
pub(crate) struct Responder {
    /// The thread holds this lock while it answers a packet, so a region that has been removed is
    /// never handed over.
    state: Mutex<ResponderState>,
    /// The process that started the thread, or 0 before that.
    process: AtomicU32,
}

impl Responder {
    /// Whether this is a forked child's copy. The child lacks the thread, which may have held the
    /// lock, and shares the thread's poller with its parent. So it must leave both alone.
    pub fn is_inherited(&self) -> bool {
        ![0, process::id()].contains(&self.process.load(SeqCst))
    }

    fn state(&self) -> Result<MutexGuard<'_, ResponderState>, Error> {
        if self.is_inherited() {
            return Err(Error::Forked);
        }
        Ok(self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn insert(self: &Arc<Self>, key: u32, region: SharedRegion) -> Result<(), Error> {
        let mut state = self.state()?;
        if !state.peers.is_empty() {
            self.start(&mut state)?;
        }
        state.regions.insert(key, region);
        Ok(())
    }

    /// Forgets a region that the directory no longer lists, and wakes the peers that may have mapped it.
    pub fn remove(&self, key: u32) {
        let Ok(mut state) = self.state() else { return };
        state.regions.remove(&key);
        let sockets = state.peers.values().filter(|peer| peer.has_files);
        // A peer looks at the directory after it has read its socket, so one packet there is enough.
        for socket in sockets.map(|peer| peer.socket.as_fd()) {
            if !socket::has_unread(socket) {
                socket::wake(socket);
            }
        }
    }

    /// Starts the thread, unless it runs.
    fn start(self: &Arc<Self>, state: &mut ResponderState) -> Result<(), Error> {
        if state.thread.is_none() {
            let thread = self.spawn(state).map_err(during("start the thread that shares regions"));
            state.thread = Some(thread?);
        }
        Ok(())
    }

    fn spawn(self: &Arc<Self>, state: &ResponderState) -> io::Result<Thread> {
        let poller = Arc::new(Poller::new()?);
        state.peers.values().try_for_each(|peer| poller.add(peer.socket.as_fd()))?;
        self.process.store(process::id(), SeqCst);
        let (responder, polled, _blocked) = (self.clone(), poller.clone(), SignalsBlocked::new());
        let builder = thread::Builder::new().name("tidewire-shm".into()).stack_size(STACK_BYTES);
        Ok(Thread { handle: builder.spawn(move || responder.run(&polled))?, poller })
    }

    fn run(&self, poller: &Poller) {
        while let Some(number) = poller.wait() {
            let ResponderState { regions, peers, .. } =
                &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(peer) = peers.get_mut(&number)
                && peer.answer(regions).is_err()
            {
                poller.remove(peer.socket.as_fd());
                socket::hang_up(peer.socket.as_fd());
            }
        }
    }

    /// Ends the thread, and waits for that.
    pub fn stop(&self) {
        let thread = self.state().ok().and_then(|mut state| state.thread.take());
        if let Some(Thread { poller, handle }) = thread {
            poller.stop();
            _ = handle.join();
        }
    }
}

impl Requester {
    /// Answers one packet. It fails if the peer is gone, sends no request, or leaves its replies
    /// unread.
    fn answer(&mut self, regions: &BTreeMap<u32, SharedRegion>) -> Result<(), HungUp> {
        let (socket, mut buffer) = (self.socket.as_fd(), [0; FILES_MAX * FileRequest::BYTES]);
        let Some(mut requests) = socket::receive_bytes(socket, &mut buffer)?.map(Reader) else {
            return Ok(());
        };
        let mut answer = heapless::Vec::<u8, { FILES_MAX * FileReply::BYTES }>::new();
        let mut files = heapless::Vec::<_, FILES_MAX>::new();
        while let Some(FileRequest { key, secret }) = FileRequest::decode(&mut requests) {
            let region = regions.get(&key).filter(|region| region.secret == secret);
            let reply =
                region.map_or(FileReply::REFUSAL, |SharedRegion { pages, address, .. }| {
                    let (rights, length) = (pages.rights(), pages.length() as u64);
                    FileReply { key, rights, address: *address, length }
                });
            answer.extend(reply.encode());
            files.extend(region.and_then(|region| region.pages.file()));
        }
        if answer.is_empty() {
            return Err(HungUp);
        }
        self.has_files |= !files.is_empty();
        // The kernel limits the files that a user has in flight. At that limit the reply goes
        // without them, and the peer's work fails.
        socket::send(socket, &answer, &files)
            .or_else(|_| socket::send(socket, &answer, &[]))
            .or(Err(HungUp))
    }
}

/// The socket that a lane has dialled. The responder answers the peer's requests on it until this
/// is dropped.
pub(crate) struct ServedSocket {
    responder: Arc<Responder>,
    socket: Arc<Socket>,
}

impl ServedSocket {
    pub fn new(responder: &Arc<Responder>, socket: Socket) -> Result<Self, Error> {
        let (mut state, socket) = (responder.state()?, Arc::new(socket));
        if !state.regions.is_empty() {
            responder.start(&mut state)?;
        }
        if let Some(thread) = &state.thread {
            thread.poller.add(socket.as_fd()).map_err(during("watch a lane's sockets"))?;
        }
        let peer = Requester { socket: socket.clone(), has_files: false };
        state.peers.insert(socket.as_fd().as_raw_fd(), peer);
        Ok(Self { responder: responder.clone(), socket })
    }
}

impl AsFd for ServedSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for ServedSocket {
    fn drop(&mut self) {
        let Ok(mut state) = self.responder.state() else { return };
        state.peers.remove(&self.as_fd().as_raw_fd());
        if let Some(thread) = &state.thread {
            thread.poller.remove(self.as_fd());
        }
        if state.peers.is_empty() {
            drop(state);
            self.responder.stop();
        }
    }
}
