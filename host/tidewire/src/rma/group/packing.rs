//! The bytes that ranks exchange: numbers of 8 bytes, and byte strings behind their lengths.

use super::error::{GroupError, Result};
use tidewire_core::Reader;

#[derive(Default)]
pub(crate) struct Packer(pub Vec<u8>);

impl Packer {
    pub fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn count(self, count: usize) -> Self {
        self.number(count as u64)
    }

    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self = self.count(bytes.as_ref().len());
        self.0.extend(bytes.as_ref());
        self
    }
}

pub(crate) struct Unpacker<'a>(Reader<'a>);

impl<'a> Unpacker<'a> {
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(Reader(bytes))
    }

    pub fn number(&mut self) -> Option<u64> {
        self.0.get()
    }

    pub fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.0.bytes(length)
    }

    pub fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.into()).ok()
    }

    /// Takes items until nothing is left.
    pub fn all<T>(&mut self, mut take: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.0.is_empty()).then(|| take(self))).collect()
    }
}

/// Exchanges what each rank has made, so that all of them fail if one has. `name` gives the number
/// by which errors call a rank.
pub(crate) fn share<T, U>(
    own: Result<(T, Packer)>,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    name: impl Fn(usize) -> usize,
    take: impl Fn(&mut Unpacker) -> Option<U>,
) -> Result<(T, Vec<U>)> {
    let part = match &own {
        Ok((_, packed)) => Packer::default().bytes("").bytes(&packed.0),
        Err(error) => Packer::default().bytes(error.to_string()),
    };
    let (parts, (own, _)) = (all_gather(&part.0), own?);
    let open = |(rank, part): (usize, &Vec<u8>)| {
        let (mut part, rank) = (Unpacker::new(part), name(rank));
        match part.text() {
            Some(cause) if !cause.is_empty() => Err(GroupError::Elsewhere { rank, cause }),
            _ => (part.bytes().and_then(|packed| take(&mut Unpacker::new(packed))))
                .ok_or_else(|| GroupError::garbled(rank)),
        }
    };
    Ok((own, parts?.iter().enumerate().map(open).collect::<Result<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shares `own`, which must come to `sent`, and takes the number in `received`.
    fn exchange(own: Result<Packer>, sent: &[u8], received: &[u8]) -> Result<u64> {
        let all_gather = |part: &[u8]| {
            assert_eq!(part, sent);
            Ok(vec![received.into()])
        };
        Ok(share(own.map(|own| ((), own)), all_gather, |rank| rank, |it| it.number())?.1[0])
    }

    #[test]
    fn a_part_keeps_its_layout_and_may_grow_within_its_introduction_and_behind_it() {
        let part = b"\0\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x02\x01\0\0\0\0\0\0";
        let later = b"\0\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\x02\x01\0\0\0\0\0\0inbehind";
        let own = || Ok(Packer::default().number(0x0102));
        assert_eq!([&part[..], later].map(|it| exchange(own(), part, it).unwrap()), [0x0102; 2]);

        let failed = b"\x02\0\0\0\0\0\0\0no";
        assert!(exchange(Err(GroupError::Invalid("no".into())), failed, part).is_err());
        let error = exchange(own(), part, failed).unwrap_err();
        assert!(matches!(error, GroupError::Elsewhere { rank: 0, cause } if cause == "no"));
    }
}
