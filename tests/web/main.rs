//! `askup web`: its guards over plain HTTP, and its page in Chromium.

mod accidents;
mod browser;
#[allow(dead_code, reason = "the tests of the deciders use the rest")]
#[path = "../deciders/model.rs"]
mod classifier;
mod guards;
mod keyboard;
#[path = "../vendors/models/mod.rs"]
mod models;
mod page;
mod screens;
#[path = "../support/shop.rs"]
mod shop;
mod site;
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod vendors;
