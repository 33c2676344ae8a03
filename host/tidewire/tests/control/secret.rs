//! The secret in a worker's address, and the two ways in without it.

use crate::by_hand::{Client, HAS_SECRET, HAS_TOKEN, secret};
use crate::proxy::Proxy;
use std::net::TcpListener;
use tidewire::{Address, Builder, Error, Event, Reason, Worker};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::settings::builder;
use tidewire_test_support::workers::{Pair, drive};

const TOKEN_MISSING: u8 = 1;
const WRONG_PROOF: u8 = 3;
const NOT_UNDERSTOOD: u8 = 7;
const SECRET_MISSING: u8 = 8;
const WRONG_SECRET: u8 = 9;

fn whole(address: Address) -> Address {
    address
}

fn bare(address: Address) -> Address {
    address.socket().into()
}

fn one_bit_off(address: Address) -> Address {
    let mut secret = secret(address);
    secret[15] ^= 1;
    format!("{}/{}", address.without_secret(), hex::encode(secret)).parse().unwrap()
}

/// Calls at what `change` makes of the callee's address. A callee that refuses must have heard nothing.
fn call(near: Builder, far: Builder, change: fn(Address) -> Address) -> Result<(), Error> {
    let [mut near, mut far] = [near, far].map(|builder| builder.build().unwrap());
    let endpoint = near.connect(change(far.address())).unwrap();
    drive([&mut near, &mut far], |[near, _]| near.event());
    near.wait_connected(endpoint, PATIENCE).inspect_err(|error| {
        assert_eq!(far.event(), None);
        assert!(!shows_secret(format!("{error} {error:?}").as_bytes(), &far), "{error}");
    })
}

#[track_caller]
fn assert_refused(result: Result<(), Error>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Token { .. }), "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

/// Whether half of the worker's secret is there, as bytes or as text.
fn shows_secret(bytes: &[u8], worker: &Worker) -> bool {
    let half = &secret(worker.address())[..8];
    let forms = [half.into(), hex::encode(half).into_bytes()];
    forms.iter().any(|form: &Vec<u8>| bytes.windows(form.len()).any(|window| window == form))
}

#[test]
fn by_default_only_the_whole_address_gets_in() {
    call(builder(), builder(), whole).unwrap();
    for change in [bare, Address::without_secret] {
        let both_ways = ["has no secret", "TIDEWIRE_TOKEN", "TIDEWIRE_OPEN_TO_ALL"];
        assert_refused(call(builder(), builder(), change), &both_ways);
    }
    assert_refused(call(builder(), builder(), one_bit_off), &["the secret in the address is not"]);
}

#[test]
fn a_bare_address_works_with_a_token_or_at_a_listener_that_is_open_to_all() {
    let (token, open) = (builder().token("one"), builder().set("open_to_all", "on").unwrap());
    for change in [whole, bare, Address::without_secret] {
        call(token.clone(), token.clone(), change).unwrap();
        call(builder(), open.clone(), change).unwrap();
    }
    assert_refused(call(open.clone(), builder(), bare), &["has no secret"]);
    assert_refused(call(builder(), open, one_bit_off), &["copy its address"]);
    assert_refused(call(token.clone(), token, one_bit_off), &["copy the peer's address"]);
}

#[test]
fn neither_the_secret_nor_being_open_stands_in_for_a_token() {
    for is_open in [false, true] {
        let far = builder().token("one").open_to_all(is_open);
        for change in [whole, bare] {
            assert_refused(call(builder(), far.clone(), change), &["asks for a token"]);
            assert_refused(
                call(builder().token("two"), far.clone(), change),
                &["different tokens"],
            );
        }
    }
}

#[test]
fn no_claim_gets_in_without_its_key() {
    let [mut plain, mut guarded] = ["", "one"].map(|token| builder().token(token).build().unwrap());
    let prove =
        |worker: &mut Worker, flags, key: &[u8]| Client::of(worker).prove(worker, flags, 0, key);
    assert_eq!(prove(&mut plain, 0, b""), Err(SECRET_MISSING));
    assert_eq!(prove(&mut plain, HAS_SECRET, b""), Err(WRONG_SECRET));
    let secret = secret(guarded.address());
    assert_eq!(prove(&mut plain, HAS_SECRET, &secret), Err(WRONG_SECRET));
    assert_eq!(prove(&mut guarded, HAS_SECRET, &secret), Err(TOKEN_MISSING));
    assert_eq!(prove(&mut guarded, HAS_SECRET | HAS_TOKEN, &secret), Err(WRONG_PROOF));
    assert_eq!(prove(&mut guarded, HAS_TOKEN, b""), Err(WRONG_PROOF));
    assert_eq!(prove(&mut guarded, HAS_TOKEN, b"one"), Ok(()));
}

#[test]
fn a_channel_is_joined_only_with_its_own_key() {
    let mut pair = Pair::new();
    for key in [Vec::new(), secret(pair.far.address())] {
        // The numbers of a worker's channels are small multiples of 256.
        let join = |number: u64| Client::of(&pair.far).prove(&mut pair.far, 0, number << 8, &key);
        let answers: Vec<_> = (1..100).map(join).collect();
        assert!(answers.contains(&Err(WRONG_PROOF)) && !answers.contains(&Ok(())), "{answers:?}");
    }
    assert_eq!(pair.far.control_paths(pair.far_endpoint).unwrap(), 1);
}

#[test]
fn every_thread_of_an_engine_asks_for_the_same_secret() {
    let far = builder().build_engine(3).unwrap();
    let near = builder().build_engine(1).unwrap();
    let call = |address| near.connect(address).unwrap().wait_connected(PATIENCE);
    // Threads take callers in turn.
    for change in [bare, one_bit_off] {
        (0..3).for_each(|_| assert_refused(call(change(far.address())), &["secret"]));
    }
    (0..3).for_each(|_| call(far.address()).unwrap());
}

#[test]
fn no_path_carries_the_secret_of_either_side_and_debug_shows_none() {
    let mut proxies = [2, 3].map(Proxy::new);
    let mut far = builder().alternative(proxies[1].address()).build().unwrap();
    let mut near = builder().build().unwrap();
    proxies.iter_mut().for_each(|proxy| proxy.target = Some(far.address().socket()));
    let endpoint = near.connect(far.address().via(proxies[0].address())).unwrap();
    drive([&mut near, &mut far], |[near, _]| {
        proxies.iter_mut().for_each(|proxy| proxy.relay(1024));
        let is_connected = near.endpoint_info(endpoint).unwrap().connected;
        (is_connected && near.control_paths(endpoint).unwrap() == 2).then_some(())
    });
    for worker in [&near, &far] {
        assert!(shows_secret(worker.address().to_string().as_bytes(), worker));
        assert!(!shows_secret(format!("{worker:?}").as_bytes(), worker));
        assert!(proxies.iter().all(|proxy| !shows_secret(&proxy.seen, worker)));
    }
    assert_ne!(secret(near.address()), secret(far.address()));
}

#[test]
fn a_listener_that_has_taken_the_port_is_not_believed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = builder().build().unwrap();
    let endpoint = near.connect(near.address().via(listener.local_addr().unwrap())).unwrap();
    let mut mock = Client::new(listener.accept().unwrap().0);
    mock.receive(&mut near).unwrap();
    mock.send(&[&[2], &[9; 16]]);
    let proof = mock.receive(&mut near).unwrap();
    mock.send(&[&[4], &proof[1..]]);
    assert_refused(near.wait_connected(endpoint, PATIENCE), &["could not prove"]);
    assert_eq!(mock.receive(&mut near), None, "the core's greeting was never sent");
}

#[test]
fn the_address_of_an_earlier_worker_at_the_port_names_the_wrong_peer() {
    let [mut near, mut far] = [(); 2].map(|()| builder().build().unwrap());
    let earlier = builder().build().unwrap().address().via(far.address().socket());
    let endpoint = near.connect(earlier).unwrap();
    let event = drive([&mut near, &mut far], |[near, _]| near.event());
    assert_eq!(event, Event::Disconnected { endpoint, reason: Reason::WrongPeer });
}

/// Such a peer takes only hellos that begin `TWC1`, and knows the denials up to 7.
#[test]
fn a_peer_with_the_handshake_that_has_no_secret_is_told_to_compare_releases() {
    let mut worker = builder().open_to_all(true).build().unwrap();
    let mut caller = Client::of(&worker);
    caller.send(&[b"\x01TWC1", &[0; 25]]);
    assert_eq!(caller.receive(&mut worker).unwrap(), [5, NOT_UNDERSTOOD]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = worker.connect(listener.local_addr().unwrap().into()).unwrap();
    let mut callee = Client::new(listener.accept().unwrap().0);
    assert!(callee.receive(&mut worker).unwrap().starts_with(b"\x01TWC2"));
    callee.send(&[&[5, NOT_UNDERSTOOD]]);
    let error = worker.wait_connected(endpoint, PATIENCE).unwrap_err().to_string();
    assert!(error.contains("compare the releases"), "{error}");
}
