//! The shared secret.

use crate::by_hand::Client;
use crate::proxy::Proxy;
use std::net::TcpListener;
use tidewire::{Error, Event};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::{Pair, drive};

const TOKEN: &str = "correct horse battery staple";

#[test]
fn peers_with_one_token_connect_without_sending_or_showing_it() {
    let settings = builder().token(TOKEN);
    let mut pair = Pair::of(settings.clone(), settings.clone());
    let mut proxy = Proxy::new(2);
    proxy.target = Some(pair.far.address().socket());
    pair.near.connect(proxy.address().into()).unwrap();
    let event = pair.until(|near, _| {
        proxy.relay(1024);
        near.event()
    });
    assert!(matches!(event, Event::Connected { .. }), "{event:?}");
    assert!(!proxy.seen.windows(7).any(|bytes| bytes == b"correct"));
    assert_eq!(format!("{settings:?}"), format!("{:?}", builder().token("another")));
    assert!(Client::of(&pair.far).shake_hands(&mut pair.far, TOKEN.as_bytes()));
}

#[test]
fn a_wrong_or_missing_token_is_named_and_the_callee_hears_nothing() {
    for (ours, theirs, expected) in [
        ("one", "two", "different tokens"),
        ("", "two", "the peer asks for a token"),
        ("one", "", "the peer has none"),
    ] {
        let [mut near, mut far] =
            [ours, theirs].map(|token| builder().token(token).build().unwrap());
        let endpoint = near.connect(far.address()).unwrap();
        drive([&mut near, &mut far], |[near, _]| near.event());
        let error = near.wait_connected(endpoint, PATIENCE).unwrap_err();
        assert!(matches!(error, Error::Token { .. }), "{error}");
        let error = error.to_string();
        assert!(
            error.contains(expected) && error.contains(&far.address().socket().to_string()),
            "{error}"
        );
        assert_eq!(far.event(), None);
    }
}

#[test]
fn a_listener_that_only_echoes_the_proof_is_not_believed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = builder().token(TOKEN).build().unwrap();
    let endpoint = near.connect(listener.local_addr().unwrap().into()).unwrap();
    let mut mock = Client::new(listener.accept().unwrap().0);
    mock.receive(&mut near).unwrap();
    mock.send(&[&[2], &[9; 16]]);
    let proof = mock.receive(&mut near).unwrap();
    mock.send(&[&[4], &proof[1..]]);
    let error = near.wait_connected(endpoint, PATIENCE).unwrap_err().to_string();
    assert!(error.contains("could not prove that it has the token"), "{error}");
    assert_eq!(mock.receive(&mut near), None, "the core's greeting was never sent");
}

/// Runs itself again, since a test may not change its own environment.
#[test]
fn the_token_comes_from_the_environment_unless_one_is_given() {
    if std::env::var("TIDEWIRE_TOKEN").as_deref() == Ok(TOKEN) {
        for (settings, token) in [(builder(), TOKEN), (builder().token(""), "")] {
            let mut worker = settings.build().unwrap();
            assert!(Client::of(&worker).shake_hands(&mut worker, token.as_bytes()));
        }
        return;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.env("TIDEWIRE_TOKEN", TOKEN).arg("from_the_environment").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{text}");
}
