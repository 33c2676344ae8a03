//! Questions and bundles, byte for byte.

use tidewire_channel::names::{Question, bundle, import_bundled, unbundle};
use tidewire_core::Error;

#[test]
fn questions_keep_their_layout() {
    let range = Question::Range { address: 0x0102, length: 3 };
    for (question, bytes) in [
        (Question::Name(b"kv"), &b"kv"[..]),
        (range, b"\xff\x02\x01\0\0\0\0\0\0\x03\0\0\0\0\0\0\0"),
    ] {
        assert_eq!(question.encode().unwrap(), bytes);
        assert_eq!(Question::decode(bytes), Some(question));
    }
    assert_eq!(Question::decode(&range.encode().unwrap()[..16]), None);
}

#[test]
fn a_name_that_no_question_can_hold_is_refused() {
    assert!(Question::Name(&[b'a'; 255]).encode().is_ok());
    for name in [&b""[..], &[b'a'; 256], b"\xffname"] {
        assert!(matches!(Question::Name(name).encode(), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_bundle_keeps_its_layout_and_gives_only_whole_descriptors() {
    let (descriptors, mut bytes) = ([&b"one"[..], b"four"], Vec::new());
    bundle(descriptors.into_iter(), |piece| bytes.extend_from_slice(piece));
    assert_eq!(bytes, b"Tb\x01\x03\0one\x04\0four");
    assert!(unbundle(&bytes).eq(descriptors));
    assert!(unbundle(&bytes[..13]).eq([b"one"]));
    assert!(unbundle(b"one").eq([b"one"]));

    let import = |bytes, wanted: &[u8]| {
        import_bundled(bytes, |it| {
            (it == wanted).then_some(it.len()).ok_or(Error::ForeignDescriptor)
        })
    };
    assert_eq!(import(&bytes, b"four"), Ok(4));
    assert_eq!(import(&bytes, b"none"), Err(Error::ForeignDescriptor));
    assert_eq!(import(&bytes[..3], b"one"), Err(Error::BadDescriptor));
}
