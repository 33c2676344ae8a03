//! Proofs of keys.

use hmac::{Hmac, Mac};
use tidewire_channel::frame::{Claim, Hello, Proof};
use tidewire_channel::key::{Key, TagPurpose, Transcript};

const CLAIM: Claim = Claim { has_token: true, has_secret: false, worker: 0, channel: 0 };
const TRANSCRIPT: Transcript =
    Transcript { hello: Hello { claim: CLAIM, nonce: [1; 16] }, challenge: [2; 16] };

/// The expected tag is from Python's `hmac`.
#[test]
fn a_proof_keeps_its_value() {
    let proof = Key::new(&[], b"token").prove(TagPurpose::Proof, &TRANSCRIPT, 7);
    let mut expected = [0; 32];
    let digits = "fac83f043ba6bcb0c3b8942931f97c91aa0244c32925c2f8512efd85d0d07518";
    hex::decode_to_slice(digits, &mut expected).unwrap();
    assert_eq!(proof.tag, expected);
    let others = [TagPurpose::Welcome, TagPurpose::JoinCallee, TagPurpose::JoinCaller];
    assert_eq!(others.map(|purpose| purpose as u8), [2, 3, 4]);
}

#[test]
fn a_proof_holds_for_nothing_but_its_key_purpose_and_nonces() {
    let key = Key::new(&[], b"token");
    let proof = key.prove(TagPurpose::Proof, &TRANSCRIPT, 7);
    assert!(key.accepts(TagPurpose::Proof, &TRANSCRIPT, &proof));
    assert!(!Key::new(&[], b"other").accepts(TagPurpose::Proof, &TRANSCRIPT, &proof));
    assert!(!key.accepts(TagPurpose::Welcome, &TRANSCRIPT, &proof));
    assert!(!key.accepts(TagPurpose::Proof, &TRANSCRIPT, &Proof { channel: 8, ..proof }));
    let hello = TRANSCRIPT.hello;
    for other in [
        Transcript { challenge: [3; 16], ..TRANSCRIPT },
        Transcript { hello: Hello { nonce: [3; 16], ..hello }, ..TRANSCRIPT },
        Transcript { hello: Hello { claim: Claim { channel: 1, ..CLAIM }, ..hello }, ..TRANSCRIPT },
    ] {
        assert!(!key.accepts(TagPurpose::Proof, &other, &proof));
    }
}

#[test]
fn a_key_of_any_length_proves_as_plain_hmac_does() {
    let bytes = Vec::from_iter(0..200);
    let text = [&[1][..], &[0; 8], &[1; 16], &[2; 16], &7_u64.to_le_bytes()].concat();
    for length in 16..bytes.len() {
        let proof =
            Key::new(&bytes[..16], &bytes[16..length]).prove(TagPurpose::Proof, &TRANSCRIPT, 7);
        let plain = Hmac::<sha2::Sha256>::new_from_slice(&bytes[..length]).unwrap();
        assert!(plain.chain_update(&text).verify_slice(&proof.tag).is_ok(), "{length} bytes");
    }
}
