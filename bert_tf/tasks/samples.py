"""Texts for the tasks' sample requests. None repeats, so no two answers tie and leave rounding to choose."""

STORY = (
    "In 1843 Ada Lovelace published her notes on Charles Babbage's engine in London. The last of them "
    "shows, step by step, how such a machine could work out Bernoulli numbers; it was never built, "
    "and a century passed before anyone ran a program like hers."
)
TEXTS = ["The café in Zürich was [MASK], and cheap! 🙂", STORY, ""]
SECOND_TEXTS = ["We liked it.", "She wrote about a machine.", "Nothing came before."]
CONTEXTS = [STORY, "The baker rang twice.", ""]

# Sentences, each with a question about it, on which an export is calibrated, timed and compared with its source.
SENTENCES = {
    "The film is warm, funny and far better than its poster suggests.": "What is better than the poster?",
    "I waited three weeks for a parcel that never came, and nobody at Northwind answered.": "How long was the wait?",
    "Marie Curie moved from Warsaw to Paris in 1891 to study physics.": "Where did she move to?",
    "Please cancel my card; I think it was stolen at the airport in Madrid.": "Where was it stolen?",
    "Shares of the carmaker fell 4.2% on Tuesday after it cut its forecast.": "When did the shares fall?",
    "A dull, noisy sequel that wastes a fine cast and two hours of your life.": "What does the sequel waste?",
    "Water boils at a lower temperature on a mountain because the air is thinner.": "Why does it boil sooner?",
    "Can you book a table for four at seven tomorrow evening?": "For how many is the table?",
    "The United Nations was founded in San Francisco, and now meets in New York.": "Where was it founded?",
    "Honestly the best headphones I've owned, though the case feels cheap.": "What feels cheap?",
    "Brazil beat Italy on penalties after a goalless final in the Rose Bowl.": "Who lost the final?",
    "Take one tablet with food twice a day, and see a doctor if the rash spreads.": "How often is it taken?",
    "the app keeps crashing when i try to log in, pls fix asap!!": "When does it crash?",
    "Under section 12(b), the tenant must give thirty days' notice in writing.": "Who must give notice?",
    "Jane Austen wrote Emma at Chawton, a quiet village in Hampshire.": "Who wrote Emma?",
    "Der Zug nach München hatte leider zwei Stunden Verspätung.": "Wohin fuhr der Zug?",
    "It is not a bad hotel, but for that price I expected more than a view of the car park.": "What was the view?",
    "Two dogs are running through the snow while a child watches from the porch.": "Who is watching?",
    "The compiler rejects the program unless every variable has a declared type.": "What rejects the program?",
    "What a joy: moving, clever, beautifully acted, and over much too soon.": "How was it acted?",
}
