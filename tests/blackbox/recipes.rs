//! The examples of `docs/recipes.md`.

use std::thread;

use crate::support::{Command, Server, run_on_all_configs};

const PAGE: &str = include_str!("../../docs/recipes.md");

/// Each code block's language and text.
fn blocks() -> impl Iterator<Item = (&'static str, &'static str)> {
    PAGE.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn run_every_line(server: &mut Server) {
    let (mut client, mut script) = (server.client(), "");
    for (language, text) in blocks() {
        if language == "lua" {
            script = text;
            continue;
        }
        for line in text.lines() {
            let (command, expected) = line.split_once(" => ").expect("`command => reply`");
            let fill = |word: Vec<u8>| if word == b"<script>" { script.into() } else { word };
            client.check(command.words().into_iter().map(fill).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn every_example_gives_the_reply_shown() {
    run_on_all_configs(run_every_line);
}

#[test]
fn the_flash_sale_never_oversells() {
    let (_, script) = blocks().find(|(_, text)| text.contains("return 'sold-out'")).unwrap();
    run_on_all_configs(|server| {
        let [stock, buyers, orders] = &server.keys();
        server.client().ok(["SET", stock, "100"]);
        let rush = |first: usize| {
            let buy = |buyer: usize| {
                ["EVAL", script, "3", stock, buyers, orders, &buyer.to_string()].map(String::from)
            };
            let replies = server.client().pipeline((first..first + 60).map(buy));
            replies.iter().filter(|reply| reply.matches("bought")).count()
        };
        let bought: usize = thread::scope(|scope| {
            let crowds: Vec<_> = (0..8).map(|n| scope.spawn(move || rush(n * 30))).collect();
            crowds.into_iter().map(|crowd| crowd.join().unwrap()).sum()
        });
        assert_eq!(bought, 100);
        server.client().script(&format!("GET {stock} => 0 \n LLEN {orders} => :100"));
    });
}
