//! The trait and macro with which the schema states a layout, and the layouts of scalars and containers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::{AgentId, ClientId, Digest, RunId, Ticket, Timestamp};
use askup_terms::Input;
use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::error::EncodeError;
use serde::{Deserialize, Serialize};

use crate::JOURNAL_FORMAT;

/// The limit keeps a corrupt length from allocating all memory.
const CONFIG: Configuration<LittleEndian, Varint, Limit<{ 1 << 30 }>> = bincode::config::standard().with_limit();

pub(crate) fn put(output: &mut Vec<u8>, value: &impl Serialize) -> Result<(), EncodeError> {
    bincode::serde::encode_into_std_write(value, output, CONFIG).map(drop)
}

/// Decodes one value from the front of `bytes`, and advances past it.
#[inline]
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, byte_count) = bincode::serde::borrow_decode_from_slice(bytes, CONFIG).ok()?;
    *bytes = bytes.get(byte_count..)?;
    Some(value)
}

pub(crate) struct Writer<'a> {
    pub output: &'a mut Vec<u8>,
    pub format: u32,
}

impl<'a> Writer<'a> {
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self { output, format: JOURNAL_FORMAT }
    }
}

pub(crate) struct Reader<'a> {
    pub bytes: &'a [u8],
    /// The format that `bytes` were written in.
    pub format: u32,
}

impl Reader<'_> {
    pub fn read<T: Stored>(&mut self) -> Option<T> {
        T::decode(self)
    }

    /// Reads a field that `format` introduced, or returns its default for an older format.
    pub fn read_since<T: Stored + Default>(&mut self, format: u32) -> Option<T> {
        if self.format >= format { self.read() } else { Some(T::default()) }
    }
}

/// A type with a stored layout.
pub(crate) trait Stored: Sized {
    fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError>;
    /// Returns `None` if the bytes are not a value of this type.
    fn decode(reader: &mut Reader<'_>) -> Option<Self>;
}

/// Implements [`Stored`] from a list of fields or numbered variants, which are stored in the order given.
///
/// - `field: Type [since N]` is absent before format `N`, and decodes from older formats as `Type::default()`.
/// - `; transient field, …` lists a struct's fields that are never stored.
/// - `; transient PATTERN` matches an enum's variants that cannot be stored.
///
/// The lists must be exhaustive, so a type that gains a field does not compile until the schema names it.
macro_rules! define_layouts {
    () => {};
    (
        struct $name:ident { $($field:ident: $kind:ty $([since $format:literal])?),* $(,)? $(; transient $($skipped:ident),+)? }
        $($rest:tt)*
    ) => {
        impl Stored for $name {
            fn encode(&self, writer: &mut Writer<'_>) -> Result<(), bincode::error::EncodeError> {
                let Self { $($field,)* $($($skipped: _),+)? } = self;
                $(define_layouts!(@encode writer, $field, $kind $(, $format)?);)*
                Ok(())
            }

            fn decode(reader: &mut Reader<'_>) -> Option<Self> {
                Some(Self {
                    $($field: define_layouts!(@decode reader, $kind $(, $format)?),)*
                    $($($skipped: Default::default()),+)?
                })
            }
        }
        define_layouts!($($rest)*);
    };
    (
        enum $name:ident {
            $(
                $tag:literal $variant:ident
                $(($($item:ident: $item_kind:ty),+))?
                $({ $($field:ident: $kind:ty $([since $format:literal])?),* $(,)? })?
            ),* $(,)?
            $(; transient $skipped:pat)?
        }
        $($rest:tt)*
    ) => {
        impl Stored for $name {
            fn encode(&self, writer: &mut Writer<'_>) -> Result<(), bincode::error::EncodeError> {
                match self {
                    $(Self::$variant $(($($item),+))? $({ $($field),* })? => {
                        <u32 as Stored>::encode(&$tag, writer)?;
                        $($(define_layouts!(@encode writer, $item, $item_kind);)+)?
                        $($(define_layouts!(@encode writer, $field, $kind $(, $format)?);)*)?
                    })*
                    $($skipped => {
                        let message = concat!("the schema has no layout for this variant of ", stringify!($name));
                        return Err(bincode::error::EncodeError::Other(message));
                    })?
                }
                Ok(())
            }

            #[deny(unreachable_patterns, reason = "a tag must not be used twice")]
            fn decode(reader: &mut Reader<'_>) -> Option<Self> {
                Some(match reader.read::<u32>()? {
                    $($tag => Self::$variant
                        $(($(define_layouts!(@decode reader, $item_kind)),+))?
                        $({ $($field: define_layouts!(@decode reader, $kind $(, $format)?)),* })?,)*
                    _ => return None,
                })
            }
        }
        define_layouts!($($rest)*);
    };
    (@encode $writer:ident, $value:ident, $kind:ty) => { <$kind as Stored>::encode($value, $writer)? };
    (@encode $writer:ident, $value:ident, $kind:ty, $format:literal) => {
        if $writer.format >= $format {
            <$kind as Stored>::encode($value, $writer)?
        }
    };
    (@decode $reader:ident, $kind:ty) => { $reader.read::<$kind>()? };
    (@decode $reader:ident, $kind:ty, $format:literal) => { $reader.read_since::<$kind>($format)? };
}
pub(crate) use define_layouts;

macro_rules! define_scalars {
    ($($name:ty $(as $borrowed:ty)?),*) => {$(
        impl Stored for $name {
            #[inline]
            fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
                put(writer.output, self)
            }

            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Option<Self> {
                take(&mut reader.bytes)$(.map(<Self as From<$borrowed>>::from))?
            }
        }
    )*};
}

define_scalars!(bool, u8, u16, u32, u64, i32, usize, Duration, Range<usize>);
// bincode would zero an owned string before it fills it.
define_scalars!(String as &str, PathBuf as &str);
define_scalars!(AgentId, ClientId, Digest, Input, RunId, Ticket, Timestamp);

impl<T: Stored> Stored for Option<T> {
    fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
        self.is_some().encode(writer)?;
        self.iter().try_for_each(|value| value.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        if reader.read()? { reader.read().map(Some) } else { Some(None) }
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
        self.len().encode(writer)?;
        self.iter().try_for_each(|item| item.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        (0..reader.read::<usize>()?).map(|_| reader.read()).collect()
    }
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
        self.len().encode(writer)?;
        self.iter().try_for_each(|(key, value)| key.encode(writer).and_then(|()| value.encode(writer)))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        reader.read::<Vec<(K, V)>>().map(Self::from_iter)
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
        self.0.encode(writer).and_then(|()| self.1.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some((reader.read()?, reader.read()?))
    }
}

macro_rules! define_pointers {
    ($($name:ident),*) => {$(
        impl<T: Stored> Stored for $name<T> {
            fn encode(&self, writer: &mut Writer<'_>) -> Result<(), EncodeError> {
                T::encode(self, writer)
            }

            fn decode(reader: &mut Reader<'_>) -> Option<Self> {
                reader.read().map(Self::new)
            }
        }
    )*};
}

define_pointers!(Arc, Box);

#[cfg(test)]
mod tests {
    use super::*;

    mod released {
        use super::*;

        pub enum Record {
            Sent { text: String },
        }

        define_layouts! { enum Record { 0 Sent { text: String } } }
    }

    /// `released::Record` with one more field and one more record kind.
    #[derive(Debug, PartialEq)]
    enum Record {
        Sent { text: String, priority: u32 },
        Paused(AgentId),
    }

    define_layouts! {
        enum Record {
            0 Sent { text: String, priority: u32 [since 3] },
            1 Paused(agent: AgentId),
        }
    }

    fn write_and_read(record: &impl Stored, format: u32) -> Record {
        let mut bytes = Vec::new();
        record.encode(&mut Writer { output: &mut bytes, format }).unwrap();
        let mut reader = Reader { bytes: &bytes, format };
        let record = reader.read().unwrap();
        assert!(reader.bytes.is_empty());
        record
    }

    #[test]
    fn older_format_decodes_after_adding_field_and_record_kind() {
        let upgraded = write_and_read(&released::Record::Sent { text: "hello".into() }, 2);
        assert_eq!(upgraded, Record::Sent { text: "hello".into(), priority: 0 });
        for record in [Record::Sent { text: "hello".into(), priority: 7 }, Record::Paused(AgentId::local(4))] {
            assert_eq!(write_and_read(&record, 3), record);
        }
    }
}
