//! A client process cancels one put, writes into a server process's memory, and tells it so.

use std::{env, error, process::Command, time::Duration};
use tidewire::{Address, Engine, Error, Failure, Rights};

const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn error::Error>> {
    if let Ok(address) = env::var("INBOX_ADDRESS") {
        return Ok(client(address.parse()?)?);
    }
    let engine = Engine::new()?;
    let inbox = engine.allocate(5, Rights::WRITE)?;
    engine.publish("inbox", &inbox)?;

    let address = engine.address().to_string();
    let mut child = Command::new(env::current_exe()?).env("INBOX_ADDRESS", address).spawn()?;
    assert_eq!(engine.wait_notification(TIMEOUT)?.bytes(), b"done");
    assert_eq!(inbox.to_vec()?, b"hello");
    assert!(child.wait()?.success());
    Ok(())
}

fn client(address: Address) -> tidewire::Result<()> {
    let engine = Engine::new()?;
    let peer = engine.connect(address)?;
    let inbox = peer.import_published("inbox", TIMEOUT)?;
    let source = engine.allocate(5, Rights::empty())?;

    let put = peer.put(source.all(), inbox.at(0))?;
    put.cancel()?;
    match put.wait(TIMEOUT) {
        Ok(_) | Err(Error::Failed(Failure::Cancelled)) => {} // either way, `source` is quiet now
        Err(error) => return Err(error),
    }
    peer.acknowledge()?; // or work behind the next fence would fail

    source.write(0, b"hello")?;
    peer.put(source.all(), inbox.at(0))?.detach();
    peer.fence()?; // the notification cannot overtake the put
    peer.notify(b"done")?.wait(TIMEOUT)?;
    peer.close()?;
    peer.wait_closed(TIMEOUT)
}
