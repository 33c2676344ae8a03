//! The socket to the other side, which is the standard input.

use crate::Result;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use tidewire::{Address, Descriptor};

pub struct Other {
    socket: UnixStream,
    leads: bool,
}

impl Other {
    pub fn new(leads: bool) -> Result<Self> {
        Ok(Self { socket: std::io::stdin().as_fd().try_clone_to_owned()?.into(), leads })
    }

    /// Sends a line, and returns the other side's. The lead speaks last, and then waits for a nod,
    /// so that neither reads beyond a line.
    pub fn exchange(&mut self, own: &str) -> Result<String> {
        self.socket.set_nonblocking(false)?;
        let mut theirs = String::new();
        for speaks in [!self.leads, self.leads] {
            if speaks {
                writeln!(self.socket, "{own}")?;
            } else {
                BufReader::new(&self.socket).read_line(&mut theirs)?;
            }
        }
        if self.leads { self.socket.read_exact(&mut [0]) } else { self.socket.write_all(&[0]) }?;
        self.socket.set_nonblocking(true)?;
        Ok(theirs)
    }

    /// Exchanges addresses, and the descriptors of the two memories.
    pub fn introduce(
        &mut self,
        own: Address,
        memory: &Descriptor,
    ) -> Result<(Address, Descriptor)> {
        let line = self.exchange(&format!("{own} {memory}"))?;
        let (address, descriptor) = line.trim().split_once(' ').ok_or("the other side has left")?;
        Ok((address.parse()?, descriptor.parse()?))
    }

    /// Calls `meanwhile` until the other side has come here too.
    pub fn meet(&mut self, mut meanwhile: impl FnMut()) -> Result<()> {
        self.socket.write_all(&[0])?;
        loop {
            match self.socket.read_exact(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => meanwhile(),
                heard => return Ok(heard?),
            }
        }
    }
}
