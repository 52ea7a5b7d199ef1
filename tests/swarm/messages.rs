//! `askup send` and `askup recv`.

use crate::support::World;
use crate::{AWAIT_GO, agent};

#[test]
fn messages_arrive_in_order_and_outlast_the_leader() {
    let world = World::new();
    let leader = world.serve(&[]);
    let reader =
        format!("{AWAIT_GO}; askup recv > got; askup recv --all --json >> got; askup recv --no-wait; echo $? > none");
    let writer = "askup send reader one; echo two | askup send reader -; askup send reader --three; echo > sent";
    let run = world.start_swarm(&[&agent("reader", "", &reader), &agent("writer", "", writer)], &[]);
    world.read("sent");
    drop(leader);
    world.write("go", "");
    run.finish().exits(0);
    let got = world.read("got");
    let (first, rest) = got.split_once('\n').unwrap();
    let rest: Vec<serde_json::Value> = rest.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((first, &rest[0]["text"], &rest[1]["text"]), ("one", &"two\n".into(), &"--three".into()));
    assert_eq!((rest.len(), &rest[0]["from"]), (2, &"writer".into()));
    assert_eq!(world.read("none"), "1");
}

#[test]
fn an_agent_that_waits_for_a_message_holds_no_slot() {
    let world = World::new();
    let tables =
        ["parallel = 1\n", &agent("first", "", "askup recv > got"), &agent("second", "", "askup send first hello")];
    world.swarm(&tables, &[]).exits(0);
    assert_eq!(world.read("got"), "hello");
}

#[tokio::test]
async fn unread_messages_take_bounded_room() {
    use askup_client::limits::{MESSAGE_BYTES, UNREAD_BYTES};
    let world = World::new();
    let _leader = world.serve(&[]);
    let (worker, text) = (world.client().connect().await.unwrap(), "x".repeat(MESSAGE_BYTES));
    for _ in 0..UNREAD_BYTES / MESSAGE_BYTES {
        worker.send("person", &text).await.unwrap();
    }
    assert_eq!(worker.send("person", "more").await.unwrap_err().code(), Some(askup_client::Code::Limit));
    worker.recv().await.unwrap();
    worker.send("person", &text).await.unwrap();
}
