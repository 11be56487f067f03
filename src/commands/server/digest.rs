//! DEBUG DIGEST and DIGEST-VALUE. The numbers are those that Redis gives for the same data, so
//! that two servers of either kind can be compared.

use crate::db::Exclusive;
use crate::keyspace::Entry;
use crate::resp::{Args, Reply, Result};
use crate::types::hash::Hash;
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::stream::{Stream, StreamId};
use crate::types::string::Str;
use crate::types::{Kind, Type, ValueRef};
use crate::util::number::DoubleText;

#[derive(Clone, Copy, Default)]
struct Digest([u8; 20]);

impl Digest {
    fn of(bytes: &[u8]) -> Digest {
        Digest(sha1_smol::Sha1::from(bytes).digest().bytes())
    }

    fn xor(self, other: Digest) -> Digest {
        Digest(std::array::from_fn(|at| self.0[at] ^ other.0[at]))
    }

    /// Adds something whose order among the others makes no difference.
    fn with(self, bytes: &[u8]) -> Digest {
        self.xor(Digest::of(bytes))
    }

    /// Adds something whose order does.
    fn then(self, bytes: &[u8]) -> Digest {
        Digest::of(&self.with(bytes).0)
    }

    fn pair(first: &[u8], second: &[u8]) -> Digest {
        Digest::default().then(first).then(second)
    }

    fn then_entry(self, entry: Entry) -> Digest {
        let type_number: u32 = match entry.kind() {
            Kind::String => 0,
            Kind::List => 1,
            Kind::Set => 2,
            Kind::SortedSet => 3,
            Kind::Hash => 4,
            Kind::Extension(_) => 5,
            Kind::Stream => 6,
        };
        let digest =
            self.then(&type_number.to_be_bytes()).then_value(entry.kind(), entry.value_ref());
        if entry.expiry_ms().is_some() { digest.with(b"!!expire!!") } else { digest }
    }

    fn then_value(self, kind: Kind, value: ValueRef) -> Digest {
        let digits = &mut itoa::Buffer::new();
        match kind {
            Kind::String => self.then(Str::reader(value).bytes()),
            Kind::List => {
                List::reader(value).iter().fold(self, |all, item| all.then(item.text(digits)))
            }
            Kind::Set => {
                Set::reader(value).iter().fold(self, |all, member| all.with(member.text(digits)))
            }
            Kind::SortedSet => SortedSet::reader(value).iter().fold(self, |all, entry| {
                let member =
                    Digest::pair(entry.member, DoubleText::shortest(entry.score).as_bytes());
                all.with(&member.0)
            }),
            Kind::Hash => Hash::reader(value).iter().fold(self, |all, record| {
                let field = Digest::pair(record.key, record.value);
                all.with(&record.deadline_ms.map_or(field, |_| field.with(b"!!hexpire!!")).0)
            }),
            Kind::Stream => {
                let entries = Stream::reader(value).log.range(StreamId::MIN..=StreamId::MAX);
                entries.fold(self, |all, entry| {
                    let all = all.then(format!("{}.{}", entry.id.ms, entry.id.seq).as_bytes());
                    entry.pairs().fold(all, |all, (name, value)| {
                        all.then(name.text(digits)).then(value.text(digits))
                    })
                })
            }
            Kind::Extension(id) => {
                let mut digest = self;
                (id.get_type().digest)(value, &mut |bytes| digest = digest.then(bytes));
                digest
            }
        }
    }
}

/// Expired keys count until they are deleted.
pub fn of_everything(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let mut digest = Digest::default();
    for db in 0..cx.config().databases {
        let mut entries =
            cx.shards().flat_map(|shard| shard.keyspace.tables[db].entries()).peekable();
        if entries.peek().is_some() {
            digest = entries.fold(digest.then(&(db as u32).to_be_bytes()), |all, entry| {
                all.with(&Digest::default().then(entry.key()).then_entry(entry).0)
            });
        }
    }
    reply.status(hex::encode(digest.0));
    Ok(())
}

pub fn of_values(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.len() - 2);
    for key in &args[2..] {
        let digest = cx.locate(key).map(|(_, entry)| Digest::default().then_entry(entry));
        reply.status(hex::encode(digest.unwrap_or_default().0));
    }
    Ok(())
}
