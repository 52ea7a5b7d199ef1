//! The terminal, web and chat inboxes of askup.
//!
//! Each front end is a client of the approver protocol that draws the shared [`view`].

pub mod chat;
mod feed;
pub mod terminal;
pub mod view;
pub mod web;
pub mod workspace;
