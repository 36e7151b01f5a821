"""Importing in Chromium: what the forms remember, and what is stored when people stumble."""

import re

from playwright.sync_api import expect

from tests.dashboard.visiting import (
    check_and_import,
    choose,
    choose_file,
    match_columns,
    press,
    submit,
)
from tests.support.calls import ProblemCalls, ok

HEADER = b"observation,action,reward\n"


def calls(api, name):
    return ProblemCalls(api, f"/v1/problems/{name}")


def sizes(api, name):
    return {each["name"]: each["rows"] for each in calls(api, name).everything("/datasets")}


def create(page, name):
    press(page, "Propose a problem")
    page.get_by_label("Name of the problem").fill(name)
    with page.expect_navigation():
        page.get_by_role("button", name="Create and import").dblclick(delay=30)


def as_files(contents):
    return [{"name": n, "mimeType": "text/csv", "buffer": c} for n, c in contents.items()]


def test_choices_outlast_a_refusal_and_the_same_file_again_is_a_repeat(page, api, name):
    log = b"land,device,action,reward,count\nnl,tab,Coupon,1,50\nnl,tab,coupon,,50\n"
    page.goto("/new")
    choose_file(page, "calls.csv", log)
    match_columns(page, count="Ignore", device="Observation", land="Observation")
    expect(page.get_by_text("Part 1 of device | land")).to_be_visible()
    page.locator("input[name=dataset]").fill("staff")
    page.get_by_label("An empty reward means").fill("0")
    page.get_by_label("Episodes end at their last row").check()
    page.locator("#mapping").get_by_label("Which way is better").select_option(
        label="Lower is better"
    )
    press(page, "Propose a problem")
    expect(page.get_by_role("alert")).to_contain_text("choose “Keep labels that look alike apart”")

    choose_file(page, "calls.csv", mended := log.replace(b"Coupon", b"coupon"))
    create(page, name)
    expect(page.get_by_role("status")).to_contain_text("calls.csv: Stored 2 rows in staff")
    made = ok(calls(api, name).get())
    assert (made["observations"], made["goal"]) == (["tab|nl"], "min")

    choose_file(page, "calls.csv", mended)
    check_and_import(page)
    expect(page.get_by_role("status")).to_contain_text("stored before")
    assert sizes(api, name) == {"staff": 2}

    choose_file(page, "calls.csv", mended.replace(b",1,", b",0,"))
    page.get_by_label("How it chose").select_option(label="Unconfounded")
    press(page, "Check the log")
    expect(page.get_by_role("alert")).to_contain_text("it would join the dataset 'staff'")

    page.reload()
    choose_file(page, "later.csv", b"device,land,action,reward\ntab,nl,coupon,1\n")
    check_and_import(page)
    assert sizes(api, name) == {"staff": 2, "later": 1}


def test_a_title_is_passed_over_and_a_missing_header_is_asked_about(page, api, name):
    ProblemCalls.declare(api, name)
    page.goto(f"/problems/{name}/logs")
    choose_file(page, "titled.csv", b"Offers,week 1,draft\n" + HEADER + b"new,gift,1\n")
    check_and_import(page)
    choose_file(page, "bare.csv", b"new,gift,yes\n")
    press(page, "It is a decision")
    match_columns(page, column1="Observation", column2="Action", column3="Reward")
    check_and_import(page)
    assert sizes(api, name) == {"titled": 1, "bare": 1}


def test_a_folder_and_its_rewards_are_summarised_before_they_are_stored(page, api, name, tmp_path):
    (folder := tmp_path / "shown").mkdir()
    (folder / "_SUCCESS").touch()
    for part, action in enumerate(["да", "нет"]):
        (folder / f"part-{part}.csv").write_bytes(f"id,action\n{part},{action}\n".encode("cp1251"))
    page.goto("/new")
    choose(page, "Choose a folder", folder)
    choose(page, "Choose rewards", as_files({"paid.csv": b"id,amount\n1,7\n"}))
    page.get_by_label("Encoding").fill("windows-1251")
    page.keyboard.press("Tab")
    expect(page.locator(".samples").get_by_text("нет")).to_be_visible()
    match_columns(page, id="Episode", amount="Reward")
    press(page, "Propose a problem")
    expect(page.locator(".summary")).to_contain_text("enter 0 under “An empty reward means”")
    assert not re.search(r"--\w|`|\w=\w", page.locator("main").inner_text())

    page.get_by_label("An empty reward means").fill("0")
    expect(page.locator(".summary")).to_have_count(0)
    press(page, "Propose a problem")
    expect(page.locator(".summary tbody tr > *")).to_have_text(["да", "1", "0", "нет", "1", "7"])
    assert api.get(f"/v1/problems/{name}").status_code == 404
    create(page, name)
    assert sizes(api, name) == {"shown": 2}


def test_a_file_that_may_have_grown_needs_a_choice(page, api, name):
    ProblemCalls.declare(api, name)
    log = HEADER + b"new,gift,1\nnew,none,0\n"
    page.goto(f"/problems/{name}/logs")
    choose_file(page, "calls.csv", log)
    check_and_import(page)
    choose_file(page, "calls.csv", log + b"new,gift,0\n")
    press(page, "Check the log")
    expect(page.get_by_role("alert")).to_contain_text("choose “Equal rows are the same rows”")
    page.get_by_label("Rows that are already stored").select_option("merge")
    check_and_import(page)
    expect(page.get_by_role("status")).to_contain_text("Already stored, and counted once: 2 rows")
    assert sizes(api, name) == {"calls": 3}


def test_the_page_tells_the_truth_after_a_withdrawal_and_a_deletion(page, api, name):
    problem, log = ProblemCalls.declare(api, name), HEADER + b"new,gift,1\n"
    page.goto(f"/problems/{name}/logs")
    choose(page, "Choose files", as_files({"клиенты.csv": log, "правило.csv": log}))
    check_and_import(page)
    assert sizes(api, name) == {"klienty": 1, "pravilo": 1}
    api.delete(
        f"{problem.path}/uploads/{problem.everything('/uploads')[0]['upload']}"
    ).raise_for_status()

    page.get_by_role("row", name=re.compile("^pravilo")).get_by_text("Delete", exact=True).click()
    with page.expect_navigation():
        press(page, "Delete the dataset")
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("has since been deleted")
    expect(page.locator("main")).not_to_contain_text(re.compile("Stored 1|twice"))

    choose_file(page, "правило.csv", log)
    check_and_import(page)
    assert sizes(api, name) == {"klienty": 0, "pravilo": 1}


def large(first, rows=3000):
    """A log of just over 1 MiB, in which every third reward is empty."""
    lines = (
        f"{n},new,{['gift', 'none'][n % 2]},{['1', '0', ''][n % 3]},{'x' * 350}\n"
        for n in range(first, first + rows)
    )
    return b"episode,observation,action,reward,note\n" + "".join(lines).encode()


def parts(first):
    return as_files({f"part-{k}.csv": large(first + 3000 * k) for k in range(2)})


def dataset_field(page):
    return page.locator("input[name=dataset]")


def test_large_files_keep_their_own_datasets_and_claims(page, api, name, tmp_path):
    problem = ProblemCalls.declare(api, name)
    page.goto(f"/problems/{name}/logs")
    choose_file(page, "test.csv", large(0, 3100))
    dataset_field(page).fill("trial")
    page.get_by_label("How it chose").select_option(label="Unconfounded")
    choose_file(page, "staff.csv", large(10_000))
    expect(page.get_by_label("How it chose")).to_have_value("")
    expect(dataset_field(page)).to_have_value("")
    choose_file(page, "test.csv", large(0, 3100))
    dataset_field(page).fill("trial")
    page.get_by_label("How it chose").select_option(label="Unconfounded")
    check_and_import(page)

    choose(page, "Choose files", as_files({"staff.csv": large(10_000), "test.csv": large(0, 3200)}))
    expect(page.locator("#mapping")).to_contain_text("These are 2 logs")
    check_and_import(page)
    assert sizes(api, name) == {"trial": 3200, "staff": 3000}
    assert ok(problem.get("/datasets/staff"))["confounded"]

    (folder := tmp_path / "rule").mkdir()
    (folder / "about.pdf").write_bytes(b"%PDF-1.7\n" + bytes(2**21))
    (folder / "rows.csv").write_bytes(large(20_000))
    choose(page, "Choose a folder", folder)
    check_and_import(page)
    assert sizes(api, name)["rule"] == 3000


def test_large_parts_return_to_their_dataset_and_another_policys_do_not(page, api, name):
    problem = ProblemCalls.declare(api, name)
    page.goto(f"/problems/{name}/logs")
    choose(page, "Choose files", parts(0))
    dataset_field(page).fill("staff")
    page.get_by_label("An empty reward means").fill("0")
    check_and_import(page)
    stored = problem.everything("/uploads")
    choose(page, "Choose files", parts(0))
    check_and_import(page)
    expect(page.get_by_role("status")).to_contain_text("stored before")
    assert problem.everything("/uploads") == stored

    choose(page, "Choose files", parts(10_000))
    press(page, "Check the log")
    expect(page.get_by_role("alert")).to_contain_text("links it to the dataset 'staff'")
    dataset_field(page).fill("rule")
    page.get_by_label("An empty reward means").fill("")
    check_and_import(page)

    choose(page, "Choose files", parts(0))
    press(page, "Check the log")
    expect(page.get_by_role("alert")).to_contain_text("other choices for what an empty reward")
    page.get_by_label("An empty reward means").fill("0")
    check_and_import(page)
    assert problem.everything("/uploads")[0] == stored[0]
    assert sizes(api, name) == {"staff": 6000, "rule": 6000}


def test_pooled_files_count_once_when_they_are_dropped_again(page, api, name):
    ProblemCalls.declare(api, name)
    page.goto(f"/problems/{name}/logs")
    choose(page, "Choose files", as_files({"ann.csv": large(0, 30), "bo.csv": large(100, 30)}))
    dataset_field(page).fill("staff")
    check_and_import(page)
    again = {"ann (1).csv": large(0, 30), "bo.csv": large(100, 40)}
    choose(page, "Choose files", as_files(again))
    check_and_import(page)
    assert sizes(api, name) == {"staff": 70}
    choose(page, "Choose files", as_files({"bo.csv": large(200, 30), "cy.csv": large(300, 30)}))
    press(page, "Check the log")
    expect(page.get_by_role("alert")).to_contain_text("Import this log on its own")


def test_two_admins_who_check_at_once_do_not_pool_their_exports(page, api, name):
    ProblemCalls.declare(api, name)
    tabs = page, page.context.new_page()
    for tab, first in zip(tabs, (0, 1000), strict=True):
        tab.goto(f"/problems/{name}/logs")
        choose_file(tab, "part-0.csv", large(first, 30))
        press(tab, "Check the log")
        expect(tab.locator(".summary")).to_be_visible()
    submit(tabs[0], "Import")
    press(tabs[1], "Import")
    expect(tabs[1].get_by_role("alert")).to_contain_text("links it to the dataset")
    assert sizes(api, name) == {"export": 30}


def test_numbered_parts_take_rewards_by_another_id_once_the_range_is_widened(page, api, name):
    problem = ProblemCalls.declare(api, name, observations=["all"], reward={"min": 0, "max": 10})
    tickets = {f"tickets_part{k}.csv": f"id,action\nt{k},gift\n".encode() for k in (1, 2, 3)}

    def check():
        choose(page, "Choose files", as_files(tickets))
        choose(page, "Choose rewards", as_files({"paid.csv": b"ticket,eur\nt3,4\nt1,50\nt2,0\n"}))
        match_columns(page, id="Episode", ticket="Episode of the reward", eur="Reward")
        press(page, "Check the log")

    page.goto(f"/problems/{name}/logs")
    check()
    expect(page.get_by_role("alert")).to_contain_text("these lines of paid.csv")
    cells = page.get_by_role("alert").get_by_role("cell")
    expect(cells).to_contain_text(["3", "eur", "50", "widen the range"])

    press(page, "Widen the reward range")
    page.get_by_label("Greatest reward").fill("6")
    press(page, "Widen the range")
    expect(page.locator("#widen").get_by_role("alert")).to_contain_text("can only be widened")
    expect(page.get_by_label("Greatest reward")).to_have_value("6")
    page.get_by_label("Greatest reward").fill("60")
    submit(page, "Widen the range")
    check()
    expect(page.locator(".summary tbody tr > *")).to_have_text(["gift", "3", "18"])
    submit(page, "Import")
    assert (sizes(api, name), ok(problem.get())["reward"]["max"]) == ({"tickets": 3}, 60)


def test_a_typo_is_shown_in_its_form_and_loses_nothing(page, api, name):
    ProblemCalls.declare(api, name)
    page.goto(f"/problems/{name}/logs")
    press(page, "Limit returns or availability")
    page.get_by_label("Available actions").fill("new: none, cupon")
    press(page, "Save the limits")
    expect(page.locator("#constraints").get_by_role("alert")).to_contain_text("cupon")
    expect(page.get_by_label("Available actions")).to_have_value("new: none, cupon")
