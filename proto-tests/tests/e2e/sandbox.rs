//! Real processes in each Linux sandbox that starts here. They touch only files and listeners that they have made.

mod barriers;
mod encrypted;
mod first_reader;
mod fixtures;
mod half_way;
mod meanwhile;
mod planted;
mod secrets;
mod uncovered;
mod weaker;

use coderd_proto_tests::sandboxes::*;
use coderd_proto_tests::*;
use serde_json::json;
