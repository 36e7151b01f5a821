"""Importing in Chromium: what the forms remember, and what is stored when people stumble."""

import re

from playwright.sync_api import expect

from tests.dashboard.visiting import check_and_import, choose, choose_file, match_columns, press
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
