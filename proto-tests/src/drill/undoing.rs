//! The crash drill's second part: an undo, and then a prune, while something kills the daemon.

use coderd_protocol::api::{PruneSessions, Request, Selection, Undo};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::{PATIENCE, RUNTIME, Tree, World, say, shell, tree};

const FILES: usize = 60;

/// A session with two turns to undo, and others to prune that share its contents.
pub struct UndoDrill {
    /// Its world, whose daemon is running.
    pub world: World,
    id: String,
    /// The workspace before each of the two turns.
    before: [Tree; 2],
    work: Option<JoinHandle<()>>,
}

impl UndoDrill {
    /// Runs the turns.
    pub fn prepare() -> Self {
        let turn = |command: &str| [shell(command), say("Done.")];
        let touch_all = "for file in files/*; do cp $file copy; cat copy > $file; done; rm copy";
        let commands =
            [touch_all, touch_all, "echo first >> files/0; rm notes", "mv files/1* .; rm -r files ignored"];
        let world = World::new(commands.into_iter().flat_map(turn));
        for nth in 0..FILES {
            world.write(format!("files/{nth}"), format!("file {nth}\n").repeat(100));
        }
        world.write(".gitignore", "ignored\n");
        world.write("ignored", "Only here");
        world.write("notes", "Notes");
        world.results();
        world.results();
        let first = tree(&world.work);
        world.results();
        let (id, second) = (world.latest(), tree(&world.work));
        world.ok(&["sessions", "tag", &id, "kept"]);
        world.ok(&["run", "--continue", "Go on"]);
        Self { world, id, before: [first, second], work: None }
    }

    /// Asks for the undo and the prune, without waiting. The client asks again whenever it loses the daemon.
    pub fn start(&mut self) {
        let client = self.world.client();
        let undo = Undo::new(&*self.id, Selection::new()).confirm(true);
        self.work = Some(RUNTIME.spawn(async move {
            client.call(undo).await.unwrap();
            client.call(PruneSessions::new(0u64)).await.unwrap();
        }));
    }

    /// Whether both have been answered.
    pub fn is_over(&self) -> bool {
        self.work.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Waits for both, and asserts that one turn was undone, and that the other still can be.
    pub fn verify(self) {
        let Self { world, id, before: [first, second], work } = self;
        let done = async { tokio::time::timeout(PATIENCE, work.unwrap()).await };
        RUNTIME.block_on(done).expect("they were not answered").unwrap();
        assert!(tree(&world.work) == second, "the undo did not take back just one turn");
        let mut rpc = world.rpc();
        let sessions = rpc.call("session/list", json!({}))["sessions"].take();
        assert_eq!(sessions.as_array().unwrap().len(), 1, "the prune was not finished");
        rpc.call(Undo::METHOD, json!({"sessionId": id, "confirm": true}));
        assert!(tree(&world.work) == first, "the prune erased what was needed");
    }
}
