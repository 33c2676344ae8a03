//! Addresses and descriptors that come damaged.

use tidewire_test_support::fuzzing::importer::Importer;

#[test]
fn damaged_addresses_and_descriptors_are_refused_or_read_without_a_panic() {
    let (mut importer, mut imported) = (Importer::new(), 0);
    assert_eq!(importer.check(&[]), 1);
    let texts = [
        "tw1://[::1]:7/00000000000000ab/0123456789abcdef0123456789abcdef",
        "192.0.2.1:7",
        "twr:5462010300547201",
    ];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = match texts.get(rng.usize(..2 * texts.len())) {
            Some(text) => text.as_bytes().to_vec(),
            None => vec![0; rng.usize(1..100)],
        };
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        imported += importer.check(&bytes);
    }
    assert!((100..1500).contains(&imported), "{imported} were imported");
}
