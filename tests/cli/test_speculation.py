from tests.cli.command import assert_refused, furca, furca_json


def test_a_draft_model_changes_the_counts_and_not_the_reply(tiny_folder):
    command = ("run", "Hi.", "-m", tiny_folder, "--seed", 3, "--max-tokens", 20)
    plain = furca_json(*command, "--no-speculate")
    drafted = furca_json(*command, "--draft", tiny_folder)
    assert (drafted["tokens"], drafted["logprobs"]) == (plain["tokens"], plain["logprobs"])
    assert drafted["usage"]["accepted_tokens"] > 0 == plain["usage"]["drafted_tokens"]
    assert_refused(furca(*command, "--draft", tiny_folder, "--no-speculate"), "Drop one")
