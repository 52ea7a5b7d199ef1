//! The stored form of records, which is independent of their wire form.
//!
//! [`schema`] states the layout of each type in every format. A released format never changes: a new field or record
//! kind is one line there, marked with the format that introduced it, and older segments decode with its default.

mod codec;
mod layout;
mod schema;

pub(crate) use codec::{Decoder, Encoder, FrameBuilder, Unreadable};
pub(crate) use layout::{Stored, Writer, put, take};
