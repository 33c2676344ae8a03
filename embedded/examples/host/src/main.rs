//! The host of the firmware examples: an ordinary engine that publishes a region, starts a firmware image under QEMU, and
//! checks what the firmware does to that region.
//!
//! The machine's two serial ports are wired to the engine's port on loopback, and the firmware reads the engine's
//! address from QEMU's standard input.

use std::error::Error;
use std::io::Write;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use tidewire::{Driver, Engine, Event, Reason, Region, Rights};

const USAGE: &str = "usage: example-host riscv64|aarch64|cortex-m4 IMAGE";
/// An emulated serial port on a busy machine is slow.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The firmware gets the first block, and puts it back into the second with every byte raised by 1. The flag follows.
const BLOCK_BYTES: usize = 1500;
const FLAG: &[u8] = b"complete";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let result = match &Vec::from_iter(std::env::args())[..] {
        [_, machine, image] => run(machine, image),
        _ => Err(USAGE.into()),
    };
    result
        .inspect_err(|error| eprintln!("host: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(machine: &str, image: &str) -> Result<()> {
    let builder = Engine::builder().driver(Some(Driver::Tcp)).timeout(TIMEOUT);
    let engine = builder.listen(([127, 0, 0, 1], 0)).token("").build_engine(1)?;
    let mailbox = engine.allocate(2 * BLOCK_BYTES + FLAG.len(), Rights::READ | Rights::WRITE)?;
    let block = Vec::from_iter((0..BLOCK_BYTES).map(|index| (index * 7 % 251) as u8));
    mailbox.write(0, &block)?;
    engine.publish("mailbox", &mailbox)?;

    let mut qemu = start(machine, image, &engine)?;
    let checked = std::thread::scope(|scope| {
        // If the firmware gives up, nothing more will come.
        let exit = scope.spawn(|| {
            qemu.wait().inspect(|status| _ = (!status.success()).then(|| engine.shutdown()))
        });
        (check(&engine, &mailbox, &block), exit.join().expect("waiting does not panic"))
    });
    match checked {
        (_, Ok(status)) if !status.success() => {
            Err(format!("the firmware has failed: {status}").into())
        }
        (checked, status) => status.map_err(Into::into).and(checked),
    }?;
    println!("host: {BLOCK_BYTES} right bytes and their flag came before the notification");
    Ok(())
}

fn start(machine: &str, image: &str, engine: &Engine) -> Result<Child> {
    let machine = match machine {
        "riscv64" => "qemu-system-riscv64 -M sifive_u -m 16M -bios",
        "aarch64" => "qemu-system-aarch64 -M xlnx-zcu102 -m 128M -kernel",
        "cortex-m4" => "qemu-system-arm -M mps2-an386 -kernel",
        _ => return Err(USAGE.into()),
    };
    let port = format!("tcp:{},nodelay=on", engine.address().socket());
    let mut qemu = Command::new("timeout")
        .arg(TIMEOUT.as_secs().to_string())
        .args(machine.split(' '))
        .args([image, "-serial", &port, "-serial", &port])
        .args(
            "-display none -monitor none -nic none -semihosting-config enable=on,target=native"
                .split(' '),
        )
        .env("QEMU_AUDIO_DRV", "none")
        .stdin(Stdio::piped())
        .spawn()?;
    // The address holds a secret, and other users could read it on a command line.
    qemu.stdin.take().expect("it is piped").write_all(engine.address().to_string().as_bytes())?;
    Ok(qemu)
}

fn check(engine: &Engine, mailbox: &Region, block: &[u8]) -> Result<()> {
    let notification = engine.wait_notification(TIMEOUT)?;
    // The fences have kept the notification behind both puts.
    let raised = Vec::from_iter(block.iter().map(|byte| byte + 1));
    if notification.bytes() != b"done" || mailbox.to_vec()? != [block, &raised, FLAG].concat() {
        return Err("the notification or the bytes in the mailbox are wrong".into());
    }
    loop {
        match engine.wait_event(TIMEOUT)? {
            Event::Disconnected { reason: Reason::PeerClosed, .. } => return Ok(()),
            Event::Disconnected { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
}
